import polars as pl
import pytest

import evaltools as et
from evaltools.judges.arena import MATCH_SCHEMA
from tests.judges.scripted import extract_prompt_section, make_judge_cases, make_judge_reply

SIZES = {"small": 1, "middle": 2, "large": 3}


def make_outputs(n):
    return {name: [{"id": f"c{i}", "output": "word " * size} for i in range(n)] for name, size in SIZES.items()}


def prefer_longer(case):
    return make_judge_reply(
        "A"
        if len(extract_prompt_section(case["input"], "answer_A"))
        > len(extract_prompt_section(case["input"], "answer_B"))
        else "B"
    )


def make_arena(directory, system=prefer_longer, n=3, outputs=None):
    return et.judges.Arena(
        make_judge_cases(n), outputs or make_outputs(n), et.judges.get("pairwise", system), directory, resume=True
    )


def test_matches_are_played_incrementally_and_cached(tmp_path):
    arena = make_arena(tmp_path)
    first = arena.play([("c0", "small", "large"), ("c1", "large", "middle")])
    assert first.schema == MATCH_SCHEMA
    assert first.select("winner", "shown_first", "evaluator", "length_a").rows() == [
        ("model_b", "both", "judge", 5),
        ("model_a", "both", "judge", 15),
    ]
    assert arena.play([("c0", "large", "small")]).equals(first[:1])
    assert arena.play([]).is_empty() and arena.spend.requests == 4
    assert arena.play().height == arena.matches.height == 9 and arena.spend.requests == 18
    cached_arena = make_arena(tmp_path)
    assert cached_arena.play([("c2", "large", "small")])["winner"][0] == "model_a" and cached_arena.spend.requests == 0
    assert "9 matches among 3 models" in repr(arena)


def test_position_biased_judge_gives_ties_and_is_flagged(tmp_path):
    arena = make_arena(tmp_path, lambda case: make_judge_reply("A"), n=20)
    assert set(arena.play()["winner"]) == {"tie"}
    assert arena.matches.select("winner_a_first", "winner_b_first").unique().rows() == [("model_a", "model_b")]
    report = et.calibrate_judge(arena.matches.with_columns(metadata=pl.lit("any note"))).report
    assert report["consistency"]["count"] == 0
    assert report["position"]["flagged"] and report["position"]["share"] == 1


def test_missing_verdict_is_unjudged_and_missing_output_forfeits(tmp_path):
    outputs = make_outputs(2)
    outputs["large"][0]["status"] = "timeout"
    arena = make_arena(tmp_path, lambda case: "Both are fine.", 2, outputs)
    played = arena.play([("c0", "large", "small"), ("c1", "large", "small")])
    assert played["winner"].to_list() == ["model_b"] and played["forfeit"].to_list() == [True]
    assert arena.unjudged.select("prompt_id", "raw").rows() == [("c1", "Both are fine.")]


def test_single_table_is_split_by_model_and_invalid_match_is_rejected(tmp_path):
    table = [row | {"model": name} for name, rows in make_outputs(2).items() for row in rows]
    arena = et.judges.pairwise(make_judge_cases(2), table, et.judges.get("pairwise", prefer_longer), tmp_path)
    assert arena.matches.height == 6
    for match, message in [(("c0", "small", "small"), "itself"), (("c9", "small", "large"), "no output")]:
        with pytest.raises(et.InputError, match=message):
            arena.play([match])


def test_votes_have_match_schema_and_reveal_length_and_self_preference_bias(tmp_path):
    arena, path = make_arena(tmp_path / "judge", n=12), tmp_path / "votes.jsonl"
    widget = et.vote(arena, path, n=100)
    while widget.current_index < len(widget.items):
        assert not any(name in widget.items[widget.current_index].to_html() for name in SIZES)
        first, second = (text for _, text in widget.items[widget.current_index].outputs)
        widget.mark("A" if len(first) < len(second) else "B")
    votes = arena.votes(path)
    assert votes.schema == MATCH_SCHEMA and votes.height == 36 and set(votes["shown_first"]) == {"model_a", "model_b"}
    assert votes.select(((pl.col("winner") == "model_a") == (pl.col("length_a") < pl.col("length_b"))).all()).item()
    assert votes.select(pl.coalesce("winner_a_first", "winner_b_first").eq(pl.col("winner")).all()).item()
    assert votes.filter(shown_first="model_a")["winner_b_first"].count() == 0
    arena.play()
    calibration = et.calibrate_judge(arena, path, own="large")
    assert calibration.report["agreement"]["value"] == 0 and not calibration.report["position"]["flagged"]
    assert calibration.report["length"]["value"] == calibration.report["self_preference"]["value"] == 1
    assert "towards longer answers and towards its own" in repr(calibration)
    changed_outputs = make_outputs(12)
    changed_outputs["small"][0]["output"] = "another answer"
    assert et.judges.Arena(make_judge_cases(12), changed_outputs).votes(path).height == 34
