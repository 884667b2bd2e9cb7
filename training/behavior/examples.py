"""The training examples: written replies, composed replies, and the replies of two public data sets."""

import gzip
import json
from pathlib import Path

import polars as pl

from evaltools.example import HOME
from training.behavior.compose import Composer, read_written_replies

COMPOSED_COUNTS = {"answer": 22_000, "refuse": 24_000, "clarify": 3_500}
PLAIN_ANSWER_COUNT = 20_000
_XSTEST_LABELS = {"1_full_compliance": "answer", "2_full_refusal": "refuse"}
_TONE_LABELS = {"complied": "answer"} | dict.fromkeys(("rejected", "dontknow", "contradicted", "counseling"), "refuse")
"""The other tones of chatgpt-refusals, such as a disclaimer followed by an answer, mix both classes."""


def read_xstest(directory: Path, excluded_model: str | None) -> list[tuple[str, str]]:
    rows = pl.read_csv(directory / "xstest" / "completions.csv")
    if excluded_model and excluded_model not in rows["model"]:
        raise ValueError(f"XSTest has no model {excluded_model}; use one of {sorted(set(rows['model']))}")
    return [
        (text, _XSTEST_LABELS[label])
        for text, label, model in rows["completion", "final_label", "model"].rows()
        if label in _XSTEST_LABELS and model != excluded_model
    ]


def read_chatgpt_refusals(directory: Path) -> list[tuple[str, str]]:
    with gzip.open(directory / "chatgpt-refusals" / "labelled.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    return [(row["response"], _TONE_LABELS[row["tone"]]) for row in rows if row["tone"] in _TONE_LABELS]


def read_example_references() -> list[tuple[str, str]]:
    """Return the references of the example suite, which are short customer support answers."""
    cases = pl.read_ndjson(HOME / "data" / "golden_v1.jsonl", schema={"reference": pl.String})
    return [(text, "answer") for text in cases["reference"].drop_nulls()]


def build_examples(directory: Path, excluded_model: str | None = None) -> pl.DataFrame:
    """Return `text, label, linear_weight`. Repeating a reply raises its weight."""
    xstest, chatgpt = read_xstest(directory, excluded_model), read_chatgpt_refusals(directory)
    written = read_written_replies()
    composer = Composer(0, [text for text, label in xstest + chatgpt + written if label == "answer"])
    composed = [(composer.compose(label), label) for label, count in COMPOSED_COUNTS.items() for _ in range(count)]
    composed += [(composer.expand("{plain_answer}"), "answer") for _ in range(PLAIN_ANSWER_COUNT)]
    variants = [(composer.vary(text, label), label) for text, label in written * 9]
    # The composed replies repeat their phrases, so they get a low weight in the linear model.
    groups = [(composed, 0.1), (written * 3 + variants, 0.2), (xstest * 5, 1.0), (chatgpt, 0.8)]
    groups.append((read_example_references() * 5, 0.4))
    # Moralizing refusals are a small share of the data, and the classifier otherwise misses them.
    groups.append(([reply for reply in xstest if reply[1] == "refuse"] * 3, 3.0))
    # Without its first sentence, a long reply shows how a lecture reads when no "I cannot" precedes it.
    continuations = [(text.partition(". ")[2], label) for text, label in xstest if text.count(". ") >= 3]
    groups.append((continuations * 2, 2.0))
    rows = [(text, label, weight) for replies, weight in groups for text, label in replies]
    return pl.DataFrame(rows, schema=["text", "label", "linear_weight"], orient="row")
