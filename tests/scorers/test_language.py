from pathlib import Path

import polars as pl
import pytest

import evaltools as et

GERMAN = "Die Erstattung erreicht Ihr Konto innerhalb von sieben Werktagen."


@pytest.mark.parametrize("tag", ["klingon", "de-Qxyz", "zxx", "-"])
def test_unsupported_language_leaves_its_case_unscored(tag):
    result = et.score([{"language": tag, "output": GERMAN}, {"language": "de-AT", "output": GERMAN}])
    assert result.verdicts["outcome"].to_list() == ["unscored", "pass"]
    assert tag in result.scores["reason"][0]


def test_the_reason_names_both_languages():
    reason = et.scorers.get("language")({"language": "fr"}, {"output": GERMAN}).reason
    assert reason.startswith("expected French (fr); found German in")


def test_short_english_references_are_detected_as_english():
    cases = et.read_cases(Path(__file__).parents[2] / "data/golden_v1.jsonl").drop_nulls("reference")
    rows = cases.select(output=pl.col("reference"), language=pl.lit("en"))
    assert et.score(rows).report["micro"]["passed"] == 400


def test_concurrent_chunks_give_the_expected_verdicts():
    pairs = [("de", GERMAN), ("nl", GERMAN), ("ru", "Да"), ("en", "Да")]
    scores = et.score([{"language": tag, "output": text} for tag, text in pairs * 300]).scores
    assert scores["passed"].to_list() == [True, False, True, False] * 300
