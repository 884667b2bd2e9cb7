"""Real architectures with a few random weights, saved to directories, and an embedding function with no model."""

import string
import zlib

import numpy as np
import pytest

WINDOW = 32
VOCABULARY = "the a refund is not available within days plan team cat dog sat on mat good bad".split()  # noqa: SIM905
# pytest evaluates a condition that is a string at setup, so collection does not import torch.
requires_cuda = pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]


def embed_bag_of_words(texts):
    vectors = np.zeros((len(texts), 512))
    for row, text in enumerate(texts):
        for word in text.lower().split():
            vectors[row, zlib.crc32(word.encode()) % 512] += 1
    return vectors


def save_tiny_model(directory, head="AutoModel", kind="bert", seed=0, **settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    letters = string.ascii_lowercase + string.digits + ".,?"
    tokens = dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *VOCABULARY, *letters, *(f"##{c}" for c in letters)]
    )
    tokenizer = transformers.BertTokenizer(
        {token: index for index, token in enumerate(tokens)}, model_max_length=WINDOW
    )
    if kind in ("gpt2", "llama"):
        from tokenizers.processors import TemplateProcessing

        backend = tokenizer.backend_tokenizer
        backend.post_processor = TemplateProcessing("$A", "$A $B")
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
        settings |= {"bos_token_id": 2, "eos_token_id": 3}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
        **{"max_position_embeddings": WINDOW} | settings,
    )
    getattr(transformers, head).from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)
