"""Model-written, model-labelled outputs in the styles of chat models.

Each section of model_answers.txt names a scorer and a verdict.
A line is `expectation | output`, with ⏎ for a line break.
"""

from pathlib import Path

import pytest

import evaltools as et

COLUMN_BY_SCORER = {"contains": "must_contain", "not_contains": "must_not_contain"}
PARAMS_BY_SCORER = {"classification": {"labels": ["positive", "negative", "neutral"]}}
CASE_BY_SCORER = {"choice": {"choices": ["Venus", "Mars", "Jupiter"]}}


def read_sections():
    sections = (Path(__file__).parent / "model_answers.txt").read_text(encoding="utf-8").strip().split("\n\n")
    for header, *lines in (section.split("\n") for section in sections):
        name, verdict = header.strip("[]").split()
        pairs = [line.replace("⏎", "\n").split(" | ", 1) for line in lines]
        yield pytest.param(name, verdict == "pass", pairs, id=f"{name}-{verdict}")


@pytest.mark.parametrize(("name", "expected", "pairs"), list(read_sections()))
def test_batch_and_single_calls_give_the_labeled_verdict(name, expected, pairs):
    scorer = et.scorers.get(name, **PARAMS_BY_SCORER.get(name, {}))
    cases = [{COLUMN_BY_SCORER.get(name, "reference"): text} | CASE_BY_SCORER.get(name, {}) for text, _ in pairs]
    rows = [cases[index] | {"id": f"{index:04}", "output": output} for index, (_, output) in enumerate(pairs)]
    batch_verdicts = et.score(rows, scorers=[scorer]).scores["passed"].to_list()
    assert [pair for pair, passed in zip(pairs, batch_verdicts, strict=True) if passed is not expected] == []
    assert [
        scorer(case, {"output": row["output"]}).passed for case, row in zip(cases, rows, strict=True)
    ] == batch_verdicts
