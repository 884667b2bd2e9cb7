import json

import polars as pl
import pytest

import evaltools as et
from tests.conftest import ROOT

CASES = [{"id": f"p{index}", "input": f"Question {index}", "cluster": f"topic {index // 3}"} for index in range(12)]
TEXT_BY_MODEL = {"alpha": "bad", "beta": "fair enough", "gamma": "good, and complete"}


def create_arena(**texts):
    outputs = {
        model: [{"id": case["id"], "output": text + "!" * len(case["id"]) ** 4} for case in CASES]
        for model, text in (TEXT_BY_MODEL | texts).items()
    }
    return et.judges.Arena(CASES, outputs)


def vote_for_longer_answer(path, arena=None, voter="anonymous"):
    widget = et.vote(arena or create_arena(), path, voter=voter)
    for index, item in enumerate(widget.items):
        first, second = (text for _, text in item.outputs)
        widget.mark("TIE" if index % 5 == 0 else "A" if len(first) > len(second) else "B")
    return widget


@pytest.mark.parametrize("filename", ["votes.jsonl", "votes.csv", "votes"])
def test_vote_file_ranks_like_arena_votes(tmp_path, filename):
    path = tmp_path / filename
    vote_for_longer_answer(path, voter="first")
    widget = vote_for_longer_answer(path, voter="second")
    widget.undo()
    widget.go(0)
    widget.mark("A")
    with path.open("a") as file:
        file.write('{"format":1,"task":"vo')  # a crash truncated this line
    assert et.ranking.read_matches(path).height == 71
    for options in ({}, {"control": ["length", "position"]}, {"judge": "human"}):
        assert et.rank(path, **options).table.equals(et.rank(create_arena().votes(path), **options).table)
    assert et.rank(path).table["model"].to_list() == ["gamma", "beta", "alpha"]


def test_positions_are_never_read_as_winners(tmp_path):
    vote_for_longer_answer(path := tmp_path / "votes.jsonl")
    expected = et.rank(path).table
    frame = pl.read_ndjson(path)
    frame.write_csv(tmp_path / "exported.csv")
    for source in (path, frame, frame.to_dicts(), tmp_path / "exported.csv"):
        for columns in (None, {"value": "winner"}):
            assert et.rank(source, columns=columns).table.equals(expected)


def test_format_1_votes_are_read():
    matches = et.ranking.read_matches(ROOT / "tests/formats/1/votes.jsonl")
    assert matches.select("prompt_id", "winner").rows() == [("p2", "model_b"), ("p1", "tie")]


def test_votes_on_changed_outputs_are_not_pooled(tmp_path):
    vote_for_longer_answer(path := tmp_path / "votes.jsonl")
    vote_for_longer_answer(path, create_arena(alpha="now the longest answer of all"))
    with pytest.raises(et.InputError, match=r"votes.jsonl line \d+: the outputs .* rank arena.votes\(path\)"):
        et.rank(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": "left"}, 'line 1: value is "left"; use A, B or TIE'),
        ({"value": None}, "contains no votes"),
        ({"task": "flip", "shown_first": None}, "contains no votes"),
        ({"task": "Vote"}, 'line 1: task is "Vote"; use vote'),
        ({"format": 99}, "line 1: format is 99"),
    ],
)
def test_invalid_vote_file_raises_error(tmp_path, change, message):
    record = json.loads((ROOT / "tests/formats/1/votes.jsonl").read_text().splitlines()[0])
    (tmp_path / "votes.jsonl").write_text(json.dumps(record | change))
    with pytest.raises(et.InputError, match=message):
        et.rank(tmp_path / "votes.jsonl")
