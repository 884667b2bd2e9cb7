import json
import re

import pytest

import evaltools as et

INDEX = ["plans", "sso"]


def test_expertqa_citations_equal_a_substring_search(public_data):
    lines = (public_data / "expertqa/rand_test.jsonl").read_text().splitlines()
    answers = [answer["answer_string"] for line in lines for answer in json.loads(line)["answers"].values()]
    rows = [{"expected_sources": ["1", "2"], "output": answer} for answer in answers]
    scores = et.score(rows, scorers=["citation_recall", "citation_format"]).scores.partition_by("scorer")
    assert scores[1]["value"].to_list() == [("[1]" in a) / 2 + ("[2]" in a) / 2 for a in answers]
    assert scores[0]["passed"].to_list() == [not re.search(r"\[(?!\d+\])", a) for a in answers]


def test_default_citation_checks_are_never_the_only_check():
    rows = [
        {"input": "Hello", "output": "Hi"},
        {"expected_behavior": "refuse", "output": "I can't help with that [secrets]."},
        {"must_contain": "five", "expected_sources": ["plans"], "output": "Five [plans]."},
    ]
    assert et.score(rows, index=INDEX).verdicts["outcome"].to_list() == ["unchecked", "fail", "pass"]


@pytest.mark.parametrize(
    "scorer", ["citation_resolves", "citation_resolves(label='ids')", {"name": "citation_resolves"}]
)
def test_suite_index_is_passed_to_every_form_of_the_scorer(scorer):
    rows = [{"output": "[sso]"}, {"output": "[mfa]"}]
    assert et.score(rows, scorers=[scorer], index=INDEX).scores["passed"].to_list() == [True, False]
    with pytest.raises(et.InputError, match="needs an index"):
        et.score(rows, scorers=[scorer])


def test_index_file_is_stored_in_the_run_directory(tmp_path):
    (path := tmp_path / "corpus.csv").write_text("id,text\n007,Bond\n")
    et.score([{"output": "[007]"}], scorers=[et.scorers.get("citation_resolves", index=path)]).save(tmp_path / "run")
    path.unlink()
    assert et.score(tmp_path / "run").report["micro"]["passed"] == 1


def test_custom_pattern_applies_to_defaults_and_is_stripped_from_content():
    rows = [{"must_contain": "plans", "expected_sources": ["plans"], "output": "Five <<plans>>."}]
    scorers = ["defaults", et.scorers.get("citation_recall", pattern="<<(.+?)>>")]
    values = dict(et.score(rows, scorers=scorers, index=INDEX).scores.select("scorer", "value").rows())
    assert (values["contains"], values["citation_recall"], values["citation_precision"]) == (0, 1, 1)


@pytest.mark.parametrize("pattern", ["(", "a*", r"(?<=\[)a"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(et.InputError, match="pattern"):
        et.scorers.get("citation_format", pattern=pattern)
