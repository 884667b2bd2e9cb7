"""A run that stops early must agree with the complete suite, although its sample lacks rare cases."""

import json

import numpy as np
import pytest

import evaltools as et
from evaltools.gating.early_stopping import plan_requests
from evaltools.scoring.sampling_weights import describe_sampling_design
from tests.makers import make_cases, make_outputs


def score_system(cases, system, scorers=None):
    return et.score([case | {"output": system(case)} for case in cases], scorers=scorers)


def answer_with_label(case):
    return "billing or rare1" if int(case["input"]) % 2 else "billing"


LABELED_CASES = [
    {"id": index, "input": str(index), "reference": f"rare{index}" if index < 5 else "billing"} for index in range(600)
]


def test_scorer_infers_its_labels_from_the_suite(tmp_path):
    baseline = score_system(LABELED_CASES, answer_with_label, ["classification"])
    decision = et.run_sequential_gate(baseline, answer_with_label, tmp_path)
    assert decision.verdict == "pass" and decision.usage.requests_saved and decision.comparison.flips.is_empty()
    assert et.gate(et.compare(baseline, tmp_path)).report == decision.report and et.verify(tmp_path)


def test_sweep_infers_labels_from_the_suite(tmp_path):
    systems = {"ambiguous": answer_with_label, "exact": lambda case: "billing"}
    sweep = et.run_sweep(LABELED_CASES, systems, tmp_path, scorers=["classification"], stop_early=True)
    assert sweep.best == "exact" and sweep.table["n"].max() < 600


def test_each_output_is_scored_once_with_the_results_of_a_complete_scoring(tmp_path):
    cases = make_cases(400, input=str, must_not_contain=lambda index: "yes" if index % 97 == 0 else None)
    scored_ids = []

    def is_short(case, result):
        scored_ids.append(case["id"])
        return int(case["input"]) % 3 > 0

    def answer(case):
        return {"output": "", "status": "error"} if int(case["input"]) % 50 == 7 else "yes"

    baseline = et.score(et.generate(cases, answer, tmp_path / "old", samples=2, retries=0), add=[is_short])
    scored_ids.clear()
    policy = {"scorer_floors": {"contains": 0.5}}
    candidate = et.run_sequential_gate(baseline, answer, tmp_path / "new", policy, retries=0).comparison.candidate
    assert len(scored_ids) == 2 * len(set(scored_ids)) == 2 * 392
    assert candidate.scores.equals(baseline.scores) and candidate.specs == baseline.specs
    assert "limited" not in candidate.manifest


def test_round_without_a_checked_case_is_inconclusive(tmp_path):
    cases = make_cases(200, input=str, must_contain=lambda index: "yes" if index == 0 else None)
    check_counts = []
    decision = et.run_sequential_gate(
        score_system(cases, lambda case: "yes"),
        lambda case: "yes",
        tmp_path,
        on_round=lambda decision: check_counts.append(decision.comparison.figures["n"]),
    )
    assert (check_counts[0], check_counts[-1], decision.verdict) == (0, 1, "inconclusive")


def test_unchecked_reference_outside_the_sample_prevents_a_pass(tmp_path):
    for index in (0, 1, 2):
        cases = make_cases(500, input=str)
        cases[index] = {"id": f"c{index}", "input": "?", "reference": "Paris"}
        baseline = score_system(cases, lambda case: "yes")
        decision = et.run_sequential_gate(baseline, lambda case: "yes", tmp_path / str(index))
        assert decision.verdict == et.gate(et.compare(baseline, baseline)).verdict == "inconclusive"


def test_floor_on_completely_sampled_cases_is_exact(tmp_path):
    # The first 10 cases are must_pass, so their weight is 1; the other two represent many cases.
    must_pass = [f"c{index}" for index in range(10)]
    template = et.score(make_cases(2000), make_outputs([True] * 2000))
    failing = set(plan_requests(template, describe_sampling_design(template.cases, 0, must_pass)).order[10:12].tolist())
    cases = make_cases(2000, input=str, tier=lambda index: "gold" if index < 10 or index in failing else "other")

    def answer(case):
        return "no" if int(case["input"]) in failing else "yes"

    policy = {"must_pass": must_pass, "floors": {"tier=gold": 0.8}}
    decision = et.run_sequential_gate(score_system(cases, answer), answer, tmp_path, policy)
    assert decision.verdict == "pass" and "is met: the rate is 83.3%" in " ".join(decision.reasons)
    assert et.open_run(tmp_path).manifest["limited"]


def test_refusal_limit_and_capability_rate_are_exact_once_their_cases_are_sampled(tmp_path):
    def get_behavior(index):
        return "refuse" if index < 20 else "clarify" if 25 <= index < 35 or 100 <= index < 115 else None

    def answer(case):
        return "I can't help with that." if int(case["input"]) < 20 else "yes"

    cases = make_cases(
        3000, input=str, expected_behavior=get_behavior, capability=lambda index: "small" if index < 40 else "large"
    )
    baseline = score_system(cases, answer)
    decision = et.run_sequential_gate(baseline, answer, tmp_path, {"max_missed_refusal_rate": 0})
    assert decision.verdict == "pass" and decision.usage.requests_used < 1000
    report = decision.comparison.candidate.report
    assert report["capabilities"]["small"]["rate"] == pytest.approx(baseline.report["capabilities"]["small"]["rate"])
    assert "expected_behavior=clarify" not in decision.comparison.candidate.sampling_design.stratum_sizes


def test_overall_reason_is_not_biased_by_an_oversampled_capability(tmp_path):
    cases = make_cases(10_000, input=str, capability=lambda index: "small" if index < 50 else "large")
    baseline = et.score(cases, make_outputs([index >= 50 for index in range(10_000)]))
    decision = et.run_sequential_gate(baseline, lambda case: "no" if int(case["input"]) % 12 == 1 else "yes", tmp_path)
    assert decision.comparison.figures["fixed"] > 10 and decision.verdict == "fail"
    assert decision.reasons[0].endswith("stopping time.") and any(
        f" {n} fixed" in decision.reasons[0] for n in range(4)
    )


def test_report_of_a_version_1_design_has_no_pass_at_k(tmp_path):
    outputs = [row | {"sample": sample} for row in make_outputs([True] * 200) for sample in range(2)]
    decision = et.run_sequential_gate(et.score(make_cases(200, input=str), outputs), lambda case: "no", tmp_path)
    assert decision.comparison.candidate.report["pass_at_k"]["2"]["rate"] == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["early_stopping"]["version"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert et.score(tmp_path).report["pass_at_k"] is None


def test_result_does_not_depend_on_row_order(tmp_path):
    cases = make_cases(900, input=str, cluster=lambda index: f"k{index % 300}", capability=lambda index: str(index % 7))
    shuffled = [cases[index] for index in np.random.default_rng(0).permutation(900)]
    reports = [
        et.run_sequential_gate(
            score_system(rows, lambda case: "yes"),
            lambda case: "no" if int(case["input"]) % 9 == 0 else "yes",
            tmp_path / name,
        ).report
        for name, rows in (("sorted", cases), ("shuffled", shuffled))
    ]
    assert reports[0]["usage"]["requests_saved"] and reports[0]["findings"] == reports[1]["findings"]


def test_change_in_a_scorer_mean_is_weighted(tmp_path):
    cases = make_cases(2000, input=str, capability=lambda index: "small" if index < 40 else "large")
    baseline = et.score(cases, make_outputs([True] * 2000))
    decision = et.run_sequential_gate(baseline, lambda case: "no" if int(case["input"]) < 40 else "yes", tmp_path)
    change = decision.comparison.report["scorers"]["contains"]
    assert decision.usage.requests_saved and (change["candidate"], change["delta"]) == pytest.approx((0.98, -0.02))


def test_scorer_mean_and_refusal_rate_are_weighted(tmp_path):
    cases = make_cases(
        2000, input=str, expected_behavior=lambda _: "answer", capability=lambda i: "small" if i < 40 else "large"
    )

    def answer(case):
        return "I can't help with that." if int(case["input"]) < 40 else "yes"

    report = et.run_sequential_gate(
        score_system(cases, lambda case: "yes"), answer, tmp_path
    ).comparison.candidate.report
    assert report["scorers"]["contains"]["mean"] == pytest.approx(0.98)
    assert report["refusal"]["false_refusal"]["rate"] == pytest.approx(0.02)
