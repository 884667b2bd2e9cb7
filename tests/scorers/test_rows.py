"""Subclasses of `Scorer`: the rows that they receive, in a single call and in a batch."""

import copy
import json
from dataclasses import dataclass

import polars as pl
import pytest

import evaltools as et
from evaltools.scorers import Scorer, function, get
from evaltools.scorers.rows import preprocessed

CASES = [
    {"id": "a", "reference": ["Two [doc]"], "expected_sources": ["doc"], "topic": "math", "level": 1},
    {"id": "b", "reference": ["Three"], "topic": "art", "level": 2},
]
RESULTS = [{"id": "a", "output": "It is two [doc]."}, {"id": "b", "output": "Four [doc]."}]


def score_both_ways(scorer):
    """Return the scores of single calls, after asserting that a batch gives the same."""
    scores = list(map(scorer, CASES, RESULTS))
    rows = et.score(CASES, RESULTS, [scorer]).scores.select("value", "passed", "reason").rows()
    assert [score for score in scores if score] == [et.Score(*row) for row in rows]
    return scores


def test_score_row_receives_dicts_with_all_columns():
    class DictReader(Scorer):
        kind = "dict_reader"

        def score_row(self, case, result):
            assert isinstance(case, dict)
            assert type(copy.deepcopy(result)) is dict
            return et.Score(case["level"], False, json.dumps([case["topic"], result["output"], result["status"]]))

    assert score_both_ways(DictReader())[1] == et.Score(2.0, False, '["art", "Four [doc].", "ok"]')


def test_score_row_receives_preprocessed_text():
    class TextReader(Scorer):
        kind = "text_reader"

        def score_row(self, case, result):
            forms = [case.references, case.normalized_references, result.content, result.normalized_content]
            return et.Score(0, False, json.dumps(forms))

    assert [json.loads(score.reason) for score in score_both_ways(TextReader())] == [
        [["Two"], ["2"], "It is two.", "it is 2"],
        [["Three"], ["3"], "Four [doc].", "4 doc"],
    ]


def test_score_batch_alone_serves_a_single_call():
    @dataclass(frozen=True, kw_only=True)
    class Length(Scorer):
        kind = "length"

        def score_batch(self, batch):
            return pl.DataFrame({"value": batch.results["output"].str.len_chars()})

    assert [score.passed for score in score_both_ways(Length(threshold=12))] == [True, False]


@pytest.mark.parametrize("where", [{"topic": "art"}, {"level": 2}, {"reference": "Three"}])
def test_where_matches_strings_numbers_and_lists(where):
    assert [score is not None for score in score_both_ways(get("exact_match", where=where))] == [False, True]


def test_where_matches_the_parsed_cell():
    scorer = get("exact_match", where={"expected_sources": "doc"})
    assert scorer({"reference": "a", "expected_sources": '["doc"]'}, {"output": "a"}).passed


def test_preprocessing_runs_once_per_batch_and_its_input_error_aborts_scoring():
    group_sizes = []

    @preprocessed
    def load_lengths(group, is_available):
        group_sizes.append(len(group))
        if not is_available:
            raise et.InputError("the model is not available")
        return [len(output) for output in group.get_result_values("output")]

    class Length(Scorer):
        kind = "length"

        def score_row(self, case, result):
            return et.Score(load_lengths(result, self.label != "unavailable"))

    assert et.score(CASES, RESULTS, [Length()]).scores["value"].to_list() == [16, 11]
    assert group_sizes == [2]
    with pytest.raises(et.InputError, match="the model is not available"):
        et.score(CASES, RESULTS, [Length(label="unavailable")])


@pytest.mark.parametrize(
    "scorer",
    [*map(get, ["contains", "exact_match", "numeric", "answer_match", "mrr"]), function(lambda case, result: True)],
    ids=lambda scorer: scorer.name,
)
def test_single_call_runs_no_polars_query(scorer, monkeypatch):
    case, result = CASES[0] | {"must_contain": "two"}, RESULTS[0] | {"retrieved": ["doc"]}
    expected = scorer(case, result)
    monkeypatch.delattr(pl.LazyFrame, "collect")
    assert scorer(case, result) == expected is not None


def test_single_call_validates_its_arguments():
    with pytest.raises(et.InputError, match="expected_behavior"):
        get("contains")({"must_contain": "a", "expected_behavior": "maybe"}, {"output": "a"})
