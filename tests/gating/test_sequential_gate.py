import json
import sys

import numpy as np
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.stats.e_values import compute_log_e_value
from evaltools.stats.sampling_plan import build_sampling_plan
from evaltools.views.sequential import EvidenceMonitor
from tests.judges.scripted import judge_by_wording, label_with_ground_truth
from tests.makers import make_cases, make_outputs, write_jsonl

CASE_COUNT = 1500
CASES = make_cases(CASE_COUNT, input=str, capability=lambda i: "legal" if i < 30 else "chat")
PRICES = {"input": 1e6, "output": 0}


@pytest.fixture(scope="module")
def baseline():
    return et.score(CASES, make_outputs([True] * CASE_COUNT))


def make_system(is_wrong, calls):
    def answer(case):
        calls.append(case["id"])
        return {"output": "no" if is_wrong(int(case["input"])) else "yes", "input_tokens": 1, "output_tokens": 0}

    return answer


def test_regression_stops_early_and_the_same_directory_finishes_it(baseline, tmp_path):
    calls, monitor, directory = [], EvidenceMonitor(), tmp_path / "run"
    system = make_system(lambda index: index % 5 == 0, calls)
    decision = et.run_sequential_gate(baseline, system, directory, on_round=monitor, prices=PRICES)
    used = len(calls)
    assert decision.verdict == "fail" and used <= 160
    assert decision.report["usage"] == pytest.approx(
        {"requests_used": used, "requests_saved": CASE_COUNT - used, "cost_used": used, "cost_saved": CASE_COUNT - used}
    )
    assert monitor.table["cases"][-1] == used and "<svg" in et.views.blocks.ChartBlock(monitor.chart, "").to_html()
    stored = et.load(directory)
    assert (stored.report["outcomes"]["missing"], stored.report["early_stopping"]["suite_cases"]) == (0, CASE_COUNT)
    assert "stopped early" in repr(stored) and f"saved {CASE_COUNT - used:,}" in repr(decision)
    assert et.gate(et.compare(baseline, directory)).report == decision.report
    assert et.verify(directory)
    with pytest.raises(et.InputError, match="stopped early"):
        et.promote(directory, "reason", folder=tmp_path / "baselines", force=True)
    assert et.run_sequential_gate(baseline, system, directory, resume=True).verdict == "fail" and len(calls) == used
    finished = et.score(et.generate(CASES, system, directory, resume=True))
    assert sorted(calls) == sorted(case["id"] for case in CASES)
    assert finished.report["micro"]["rate"] == 0.8 and "early_stopping" not in finished.report


def test_unchanged_system_passes_early_after_the_small_capability(baseline, tmp_path):
    calls = []
    decision = et.run_sequential_gate(
        baseline, make_system(lambda index: False, calls), tmp_path, {"must_pass": ["c999"]}
    )
    assert decision.verdict == "pass" and len(calls) < 500
    assert "c999" in calls[:40] and {f"c{index}" for index in range(30)} <= set(calls)


def test_small_capability_fails_and_rates_are_weighted(baseline, tmp_path):
    decision = et.run_sequential_gate(baseline, make_system(lambda index: index < 30, []), tmp_path)
    assert decision.verdict == "fail" and "legal fell" in " ".join(decision.reasons)
    micro = decision.comparison.candidate.report["micro"]
    assert micro["passed"] / micro["n"] < 0.92 and micro["rate"] == pytest.approx(0.98)
    assert decision.comparison.report["delta"] == pytest.approx(-0.02)


def test_limit_that_needs_the_complete_run_stays_open(tmp_path):
    baseline, calls = et.score(CASES[:450], make_outputs([True] * 450)), []
    policy = {"scorer_floors": {"contains": 0.9}}
    decision = et.run_sequential_gate(baseline, make_system(lambda index: False, calls), tmp_path, policy)
    assert (decision.verdict, len(calls), decision.usage.requests_saved) == ("pass", 450, 0)


def test_violated_floor_fails_early(tmp_path):
    baseline = et.score(CASES, make_outputs([index % 2 for index in range(CASE_COUNT)]))
    decision = et.run_sequential_gate(
        baseline, make_system(lambda index: index % 2 == 0, []), tmp_path, {"floors": {"chat": 0.9}}
    )
    assert decision.reasons[0].startswith("The limit floor: chat of 90.0% is violated")


def test_max_cost_aborts_and_the_same_call_resumes(baseline, tmp_path):
    calls = []
    system = make_system(lambda index: index % 10 == 0, calls)
    with pytest.raises(et.RunAborted, match=r"max_cost.*10 of 40 outputs.*current round"):
        et.run_sequential_gate(baseline, system, tmp_path, prices=PRICES, max_cost=50)
    assert len(calls) == 50
    assert et.run_sequential_gate(baseline, system, tmp_path, prices=PRICES, resume=True).verdict == "fail"
    assert len(calls) == len(set(calls))


def test_repeats_and_clusters_are_requested_together_and_errors_only_once(tmp_path):
    cases, calls = make_cases(600, input=str, cluster=lambda index: index // 3), []
    outputs = [row | {"sample": sample} for row in make_outputs([True] * 600) for sample in range(2)]

    def answer(case):
        calls.append(int(case["input"]) // 3)
        return {"output": "", "status": "error"} if calls[-1] % 3 == 0 else "yes"

    decision = et.run_sequential_gate(et.score(cases, outputs), answer, tmp_path, retries=0)
    assert decision.verdict == "fail" and decision.usage.requests_used == len(calls) < 600
    assert set(np.bincount(calls)) == {0, 6}


def test_judge_runs_in_each_round(tmp_path):
    cases = [{"id": f"c{index}", "input": str(index), "context": "fact"} for index in range(400)]
    texts = ["sounds right, is true" if index % 4 else "sounds off, is false" for index in range(400)]
    outputs = [{"id": case["id"], "output": text} for case, text in zip(cases, texts, strict=True)]
    judge = et.judges.get("faithfulness", judge_by_wording)
    judgments = et.judge(cases, outputs, judge, tmp_path / "judged")
    label_with_ground_truth(et.label(judgments, 40))
    et.score(cases, outputs, [judgments]).save(tmp_path / "baseline")
    arguments = tmp_path / "baseline", lambda case: "sounds off", tmp_path / "run"
    with pytest.raises(et.InputError, match="checked by faithfulness"):
        et.run_sequential_gate(*arguments)
    decision = et.run_sequential_gate(*arguments, scorers=[judge])
    assert (decision.verdict, decision.usage.requests_used) == ("fail", 40)


def test_stop_early_option(baseline, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_jsonl(tmp_path / "cases.jsonl", CASES)
    (tmp_path / "eval.toml").write_text('cases = "cases.jsonl"')
    (tmp_path / "early_bot.py").write_text("def answer(case): return 'no'")
    et.promote(baseline, "first")
    assert main(["run", "early_bot:answer", "--stop-early", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["usage"]["requests_used"] == 40
    assert main(["gate", "runs/answer"]) == 1 and main(["baseline", "promote", "runs/answer", "--reason", "x"]) == 2


def test_plan_is_seeded_and_never_splits_a_cluster():
    clusters, slices = np.arange(1000) // 7, {"small": np.arange(14)}
    plan, repeated, other = (build_sampling_plan(clusters, slices, np.array([500]), seed) for seed in (0, 0, 1))
    assert plan.order.tolist() == repeated.order.tolist() != other.order.tolist()
    assert 500 in plan.order[:7] and sorted(plan.order) == list(range(1000))
    is_observed = np.zeros(1000, dtype=bool)
    while (is_requested := plan.select_round(is_observed, ["small"])).any():
        assert not (is_requested & is_observed).any()
        is_observed |= is_requested
        assert is_observed[500] and not set(clusters[is_observed]) & set(clusters[~is_observed])
    assert is_observed.all()


def test_e_value_has_expectation_one_under_the_null_hypothesis():
    from scipy.stats import binom

    e_values = [np.exp(compute_log_e_value(np.repeat([1.0, -1.0], [wins, 30 - wins]))) for wins in range(31)]
    assert binom.pmf(range(31), 30, 0.5) @ e_values == pytest.approx(1)


def test_anytime_interval_covers_at_every_sample_size():
    samples = np.random.default_rng(0).random((60, 400)) < 0.8
    estimates = [[et.stats.estimate_anytime_mean(row[:size]) for size in (10, 40, 400)] for row in samples]
    assert np.mean([all(estimate.low <= 0.8 <= estimate.high for estimate in row) for row in estimates]) >= 0.95


def test_cases_from_an_earlier_trial_represent_only_themselves(tmp_path):
    cases, passes = make_cases(1000, input=str), [index < 200 or index % 2 == 0 for index in range(1000)]
    system = make_system(lambda index: not passes[index], [])
    et.generate(cases, system, tmp_path, limit=200)
    baseline = et.score(cases, make_outputs(passes))
    decision = et.run_sequential_gate(baseline, system, tmp_path, {"floors": {"overall": 0.8}}, resume=True)
    micro = decision.comparison.candidate.report["micro"]
    assert decision.verdict == "fail" and micro["low"] < 0.6 < micro["high"]


def test_weights_follow_clusters_that_span_capabilities(tmp_path):
    cases = make_cases(
        800, input=str, cluster=lambda i: i // 4, capability=lambda i: "rare" if i < 80 and i % 4 == 0 else "chat"
    )
    baseline = et.score(cases, make_outputs([True] * 800))
    decision = et.run_sequential_gate(baseline, make_system(lambda index: index < 80, []), tmp_path)
    assert decision.usage.requests_saved and decision.comparison.candidate.report["micro"]["rate"] == pytest.approx(0.9)
