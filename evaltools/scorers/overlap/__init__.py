"""N-gram overlap scorers: token F1, ROUGE, METEOR, CIDEr, BLEU and chrF."""
