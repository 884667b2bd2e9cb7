from collections import Counter

import polars as pl
import pytest

import evaltools as et
from evaltools.ranking import schedule, simulate
from tests.judges.scripted import extract_prompt_section, make_judge_reply
from tests.ranking.logs import make_evenly_spaced_ratings, make_votes

CASES = [{"id": f"p{i}", "input": f"question {i}", "capability": "ab"[i % 2]} for i in range(1, 401)]


def count_pairs(plan):
    return Counter(tuple(sorted(match[1:])) for match in plan.matches)


def test_cold_start_connects_all_models():
    plan = schedule(CASES, n=8, models=make_evenly_spaced_ratings(8))
    assert len(et.rank(plan.table.with_columns(winner=pl.lit("tie"))).groups) == 1
    assert (
        plan.table["prompt_id"].n_unique() == 8
        and plan.matches == schedule(CASES, n=8, models=make_evenly_spaced_ratings(8)).matches
    )


def test_new_model_plays_evenly_spaced_anchors():
    plan = schedule(CASES, simulate(make_evenly_spaced_ratings(9, 100), 3000), 5, models=["new"])
    assert set(count_pairs(plan)) == {(f"m{n}", "new") for n in (0, 2, 4, 6, 8)} and "anchor" in repr(plan)


def test_only_unresolved_pairs_are_scheduled():
    log = simulate({"top": 1400, "rival": 1400, "low": 1000, "lower": 1000}, 900, prompts=400)
    assert set(count_pairs(schedule(CASES, log))) == {("rival", "top")}
    order_plan = schedule(CASES, log, goal="order")
    assert (
        set(count_pairs(order_plan)) <= {("rival", "top"), ("low", "lower")} and order_plan.resolved_pairs.height == 4
    )


def test_sequential_boundary_is_stricter_than_fixed_sample_test():
    assert et.rank(make_votes("A", "B", 62, 38)).table["worst_rank"][0] == 1
    assert schedule(CASES, make_votes("A", "B", 62, 38)).status == "open"
    assert schedule(CASES, make_votes("A", "B", 80, 20)).status == "settled"
    assert [schedule(CASES, make_votes("A", "B", n, 0)).status for n in (8, 20)] == ["open", "settled"]


def test_no_match_is_repeated():
    first = schedule(CASES[:4], n=7, models=["A", "B", "C"]).table.with_columns(winner=pl.lit("tie"))
    second = schedule(CASES[:4], first, 50).table.with_columns(winner=pl.lit("tie"))
    all_matches = pl.concat([first, second])
    assert (
        all_matches.height
        == len({(p, *sorted(pair)) for p, *pair in all_matches["prompt_id", "model_a", "model_b"].rows()})
        == 12
    )
    assert schedule(CASES[:4], all_matches).status == "exhausted"


def test_segments_are_sampled_in_proportion_to_weights():
    ids = schedule(CASES, n=160, models=["A", "B"], weights={"a": 3}).table["prompt_id"]
    assert sum(int(name[1:]) % 2 == 0 for name in ids) == pytest.approx(120, abs=15)
    with pytest.raises(et.InputError, match="unknown segment"):
        schedule(CASES, models=["A", "B"], weights={"c": 3})


def make_outputs(cases, sizes=(1, 2, 3, 4)):
    return {f"m{size}": [{"id": case["id"], "output": "word " * size} for case in cases] for size in sizes}


def prefer_longer_output(case):
    return make_judge_reply(
        "A"
        if len(extract_prompt_section(case["input"], "answer_A"))
        > len(extract_prompt_section(case["input"], "answer_B"))
        else "B"
    )


def test_tournament_respects_budget_resumes_and_stops_when_settled(tmp_path):
    def run_tournament(budget):
        judge = et.judges.get("pairwise", prefer_longer_output)
        return et.tournament(CASES[:80], make_outputs(CASES[:80]), judge, tmp_path, budget, batch=20, resume=True)

    short, long = run_tournament(30), run_tournament(400)
    assert (short.stopped, short.matches.height, short.arena.spend.requests) == ("budget", 30, 60)
    assert long.stopped == "settled" and long.ranking.table["model"][0] == "m4" and long.matches.height < 300
    assert long.arena.spend.requests == 2 * (long.matches.height - 30)
    assert list(long.ranking.segments) == ["a", "b"] and "the best model is settled" in repr(long)
    assert repr(long).startswith("CLEAR LEADER: m4")


def test_tournament_aborts_without_verdicts(tmp_path):
    with pytest.raises(et.RunAborted, match="no verdict"):
        et.tournament(
            CASES[:9], make_outputs(CASES[:9]), et.judges.get("pairwise", lambda case: "hm"), tmp_path, 50, batch=3
        )


def test_objective_cases_are_excluded_from_judging_voting_and_scheduling(tmp_path):
    checks = [{}, {}, {"reference": "4"}, {"must_contain": "x", "reference": "x"}, {"expected_behavior": "refuse"}]
    cases = [case | check for case, check in zip(CASES, checks, strict=False)]
    outputs, judge = make_outputs(cases, (1, 2)), et.judges.get("pairwise", prefer_longer_output)
    arena = et.judges.pairwise(cases, outputs, judge, tmp_path)
    assert arena.matches["prompt_id"].to_list() == ["p1", "p2"]
    assert arena.scope.left_out == {"must_contain": 1, "reference": 1, "expected_behavior": 1}
    assert "Left out: 3 cases with an objective check" in repr(arena)
    assert et.judges.estimate(cases, outputs, judge).requests == 4
    assert set(schedule(cases, models=outputs).table["prompt_id"]) == {"p1", "p2"}
    with pytest.raises(et.InputError, match="out of scope"):
        et.vote(arena, tmp_path / "votes.jsonl", matches=[("p3", "m1", "m2")])
    assert len(et.judges.Arena(cases, outputs, scope="all").list_possible_matches()) == 5
    assert et.judges.Arena(cases, outputs, scope={"capability": "a"}).list_possible_matches() == [("p2", "m1", "m2")]
    with pytest.raises(et.InputError, match='scope="all"'):
        et.judges.Arena(cases[2:], make_outputs(cases[2:]))
