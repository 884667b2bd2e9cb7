"""Rounds that favor open slices: a candidate that gains overall and regresses in one of ten capabilities."""

import numpy as np
import pytest

import evaltools as et
from evaltools.stats.sampling_plan import build_sampling_plan
from tests.makers import make_cases, make_outputs

CASE_COUNT = 5000
CASES = make_cases(CASE_COUNT, input=str, capability=lambda index: str(index % 10))
DRAWS = np.random.default_rng(0).random((2, CASE_COUNT))
BEFORE, AFTER = DRAWS[0] < 0.55, DRAWS[1] < np.where(np.arange(CASE_COUNT) % 10, 0.85, 0.3)


def answer(case):
    return "yes" if AFTER[int(case["input"])] else "no"


@pytest.fixture(scope="module")
def baseline():
    return et.score(CASES, make_outputs(BEFORE.tolist()))


@pytest.fixture(scope="module")
def stopped(baseline, tmp_path_factory):
    return et.run_sequential_gate(baseline, answer, tmp_path_factory.mktemp("run"))


def test_requests_go_to_the_regressed_capability(baseline, stopped):
    candidate = stopped.comparison.candidate
    assert [finding.rule for finding in stopped.findings if finding.verdict == "fail"] == ["slice: 0"]
    assert candidate.cases.height <= CASE_COUNT / 8 and (candidate.cases["capability"] == "0").mean() > 0.25
    assert et.gate(et.compare(baseline, candidate.source_run.directory)).report == stopped.report


def test_targeted_cases_have_no_weight_in_the_overall_rate(stopped):
    candidate = stopped.comparison.candidate
    ids = np.array([int(key[1:]) for key in set(candidate.cases["id"]) - set(candidate.sampling_design.targeted_ids)])
    expected = np.mean([AFTER[ids[ids % 10 == code]].mean() for code in range(10)])
    micro, metrics = candidate.report["micro"], stopped.comparison.figures
    assert micro["passed"] / micro["n"] + 0.05 < micro["rate"] == pytest.approx(expected)
    assert micro["low"] < AFTER.mean() < micro["high"]
    assert 0 < metrics["low"] < AFTER.mean() - BEFORE.mean() < metrics["high"]


def test_capability_rate_uses_its_targeted_cases_and_scorer_means_do_not(stopped):
    candidate, comparison = stopped.comparison.candidate, stopped.comparison
    ids = [int(case_id[1:]) for case_id in candidate.cases.filter(capability="0")["id"]]
    assert candidate.report["capabilities"]["0"]["rate"] == pytest.approx(AFTER[ids].mean())
    assert comparison.report["capabilities"]["0"]["delta"] == pytest.approx(AFTER[ids].mean() - BEFORE[ids].mean())
    assert comparison.report["capabilities"]["0"]["high"] < 0 < comparison.report["scorers"]["contains"]["low"]


def test_pass_at_k_is_weighted(tmp_path):
    cases = make_cases(1000, input=str, capability=lambda index: "rare" if index < 20 else "common")
    outputs = [row | {"sample": sample} for row in make_outputs([True] * 1000) for sample in range(2)]
    call_counts = np.zeros(1000, dtype=int)

    def answer(case):
        call_counts[index := int(case["input"])] += 1
        return "no" if index < 20 and call_counts[index] == 1 else "yes"

    decision = et.run_sequential_gate(et.score(cases, outputs), answer, tmp_path, concurrency=1)
    report, changes = decision.comparison.candidate.report, decision.comparison.report
    assert decision.usage.requests_saved > 1000
    assert (report["pass_at_k"]["2"]["rate"], report["pass_hat_k"]["2"]["rate"]) == pytest.approx((1, 0.98))
    assert (changes["pass_at_k"]["1"]["delta"], changes["pass_hat_k"]["2"]["delta"]) == pytest.approx((-0.01, -0.02))
    assert changes["pass_at_k"]["1"]["low"] == pytest.approx(changes["low"])


def test_resumed_run_stops_at_the_same_cases(baseline, stopped, tmp_path):
    calls, case_count = [], stopped.usage.requests_used

    def answer_with_usage(case):
        calls.append(case["id"])
        return {"output": answer(case), "input_tokens": 1, "output_tokens": 0}

    options = {"prices": {"input": 1e6, "output": 0}, "resume": True}
    with pytest.raises(et.RunAborted):
        et.run_sequential_gate(baseline, answer_with_usage, tmp_path, max_cost=case_count - 55, **options)
    decision = et.run_sequential_gate(baseline, answer_with_usage, tmp_path, **options)
    assert decision.findings == stopped.findings and sorted(calls) == sorted(stopped.comparison.candidate.cases["id"])


def test_round_favors_the_first_target_and_still_advances_the_suite():
    indices = np.arange(2000)
    plan = build_sampling_plan(indices, {code: indices[indices % 4 == code] for code in range(4)}, indices[:0], 0)
    is_observed = np.isin(indices, plan.order[:400])
    is_requested = plan.select_round(is_observed, [2, 1])
    assert is_requested.sum() == 40 and is_requested[2::4].sum() >= 34
    assert len(plan.suite.select_prefix(is_observed | is_requested)) >= 406
    assert set(indices[plan.find_targeted_cases(is_observed | is_requested)] % 4) == {2}
