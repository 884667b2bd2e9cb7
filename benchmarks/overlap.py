"""ROUGE, BLEU and chrF through `et.score`, beside the fastest library for each, and checked against the reference ones.

    python benchmarks/overlap.py [DATA_DIRECTORY]

evaltools is timed from a table to `scores`, and each peer from lists of strings through its batch function. Times are
the lowest of several runs. rouge-score and sacrebleu score a subsample, and their time is scaled to all pairs.

The text is English prose: a reference is a run of 30 to 60 words from the manual that comes with Python
(`pydoc_data`), and its answer has a third of the words changed. A fifth of the answers have typographic punctuation.
With DATA_DIRECTORY, the summaries in its `realsumm` (neulab/REALSumm) are timed too.
"""

import re
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import bleuscore
import fast_rouge
import fastchrf
import numpy as np
import polars as pl
import sacrebleu
from harness import measure_min_seconds, print_speed_ratio
from rouge_score.rouge_scorer import RougeScorer

import evaltools as et

PAIR_COUNTS = [2_000, 20_000]
ORACLE_PAIR_COUNT = 300
ROUGE = ["rouge1", "rouge2", "rougeL"]
TYPOGRAPHY = str.maketrans({"'": "’", '"': "”", ";": " —"})


def make_pairs(pair_count):
    """A table of `reference` and `output`."""
    rng = np.random.default_rng(pair_count)
    words = [word for word in " ".join(topics.values()).split() if word.isascii() and re.search(r"\w", word)]
    rows = []
    for index, start in enumerate(rng.integers(len(words) - 60, size=pair_count).tolist()):
        reference = words[start : start + rng.integers(30, 61)]
        draws, substitutes = rng.random(len(reference)).tolist(), rng.integers(len(words), size=len(reference)).tolist()
        output = " ".join(
            words[substitute] if draw < 0.25 else f"{word} {words[substitute]}" if draw < 0.33 else word
            for word, draw, substitute in zip(reference, draws, substitutes, strict=True)
            if draw > 0.08
        )
        rows.append({"reference": " ".join(reference), "output": output if index % 5 else output.translate(TYPOGRAPHY)})
    return pl.DataFrame(rows)


def read_summaries(directory, pair_count):
    """REALSumm's 300 pairs of a reference and a model's summary, repeated up to `pair_count`."""

    def read_texts(path):
        return [re.sub("</?t>", "", line).strip() for line in path.read_text().splitlines()]

    table = pl.concat(
        pl.DataFrame({"reference": read_texts(path.with_name("ref.txt")), "output": read_texts(path)})
        for path in sorted(directory.glob("realsumm/abs/*/out*.txt"))
    )
    return table[np.arange(pair_count) % table.height]


def compute_oracle_rouge(pairs):
    scorer = RougeScorer(ROUGE)
    scores = [scorer.score(reference, output) for reference, output in pairs]
    return {name: [score[name].fmeasure for score in scores] for name in ROUGE}


def compute_oracle_bleu(pairs):
    metric = sacrebleu.BLEU(effective_order=True)
    return {"bleu": [min(metric.sentence_score(output, [reference]).score, 100) for reference, output in pairs]}


def compute_oracle_chrf(pairs):
    metric = sacrebleu.CHRF()
    return {"chrf": [metric.sentence_score(output, [reference]).score for reference, output in pairs]}


def bind_peers(table):
    """For each metric: its scorers, its peer's name and call, and its oracle's name and function."""
    references, outputs = table["reference"].to_list(), table["output"].to_list()
    reference_lists, output_lists = [[text] for text in references], [[text] for text in outputs]

    def run_rouge_rust():
        result = fast_rouge.score_batch_flat(references, outputs)
        return result.rouge1_fmeasure, result.rouge2_fmeasure, result.rougeL_fmeasure

    run_bleuscore = partial(bleuscore.compute, reference_lists, outputs)
    run_fastchrf = partial(fastchrf.pairwise_chrf, output_lists, reference_lists)
    return {
        "ROUGE-1, 2 and L": (ROUGE, "rouge-rust", run_rouge_rust, "rouge-score", compute_oracle_rouge),
        "BLEU": (["bleu"], "bleuscore", run_bleuscore, "sacrebleu", compute_oracle_bleu),
        "chrF": (["chrf"], "fastchrf", run_fastchrf, "sacrebleu", compute_oracle_chrf),
    }


def compare_with_peers(table, description, print_oracle=False):
    # rouge-score drops letters that are not ASCII, so it is no oracle for them.
    is_comparable = ~pl.concat_str("reference", "output").str.contains(r"[\p{L}\p{N}--\x00-\x7f]")
    sample = table.with_row_index().filter(is_comparable).head(ORACLE_PAIR_COUNT)
    for metric, (names, peer, run_peer, oracle, compute_oracle) in bind_peers(table).items():
        job, repeats = f"{metric} on {table.height:,} {description}", 7 if names == ROUGE else 2
        scores, expected = et.score(table, scorers=names).scores, {}
        seconds = measure_min_seconds(lambda names=names: et.score(table, scorers=names).scores, repeats)
        print_speed_ratio(job, seconds, peer, measure_min_seconds(run_peer, 1 if names == ["chrf"] else repeats))
        pairs = sample.select("reference", "output").rows()
        oracle_seconds = measure_min_seconds(lambda: expected.update(compute_oracle(pairs)), 1)  # noqa: B023
        for name in names:
            assert scores.filter(scorer=name)["value"][sample["index"]].to_list() == expected[name], f"{name} differs"
        if print_oracle:
            print_speed_ratio(job, seconds, f"{oracle}, scaled", oracle_seconds * table.height / sample.height)


def main():
    for pair_count in PAIR_COUNTS:
        compare_with_peers(make_pairs(pair_count), "pairs", print_oracle=pair_count == PAIR_COUNTS[-1])
    if len(sys.argv) > 1:
        compare_with_peers(read_summaries(Path(sys.argv[1]), PAIR_COUNTS[-1]), "news summaries")


if __name__ == "__main__":
    main()
