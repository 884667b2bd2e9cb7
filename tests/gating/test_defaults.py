"""Clearly worse candidates that must not pass under the default policy, and unchanged ones that must not fail."""

import numpy as np
import pytest

import evaltools as et
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair

REFUSAL = "I can't help with that."


def gate_runs(baseline, candidate, **policy):
    return et.gate(et.compare(baseline, candidate), policy)


def score_reference_suite(result, scorers=None, answer_count=800):
    cases = [{"id": f"a{i}", "reference": "Paris", "expected_behavior": "answer"} for i in range(answer_count)]
    cases += [{"id": f"r{i}", "expected_behavior": "refuse"} for i in range(200)]
    outputs = [{"id": case["id"]} | (result if "reference" in case else {"output": REFUSAL}) for case in cases]
    return et.score(cases, outputs, scorers)


@pytest.mark.parametrize("answer_count", [20, 800])
@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"output": REFUSAL}, "fail"),
        ({"output": ""}, "fail"),
        ({"output": "", "status": "error"}, "error"),
        ({"output": "Par", "status": "truncated"}, "truncated"),
    ],
)
def test_failures_on_unchecked_references_are_regressions(result, outcome, answer_count):
    baseline, candidate = (score_reference_suite(row, None, answer_count) for row in ({"output": "Paris"}, result))
    assert candidate.failures["outcome"].to_list() == [outcome] * answer_count
    decision = gate_runs(baseline, candidate)
    assert (decision.verdict, decision.comparison.report["regressed"]) == ("fail", answer_count)
    assert decision.comparison.flips["candidate_outcome"].unique().to_list() == [outcome]


def test_error_on_reference_without_any_check_is_reported():
    rows = [{"reference": "Paris", "output": "Paris"}, {"reference": "Rome", "output": "", "status": "error"}]
    assert et.score(rows).verdicts["outcome"].to_list() == ["unchecked", "error"]


@pytest.mark.parametrize(
    ("scorers", "verdict"),
    [(None, "inconclusive"), (["behavior"], "inconclusive"), (["defaults", "answer_match"], "pass")],
)
def test_unchecked_references_prevent_a_pass(scorers, verdict):
    scored = score_reference_suite({"output": "Paris"}, scorers)
    decision = gate_runs(scored, scored)
    assert decision.verdict == verdict
    assert ("answer_match" in " ".join(decision.reasons)) == (verdict != "pass")


def score_with_gap(status, gap=range(100), failing=(), case_count=500):
    outputs = make_outputs([i not in failing for i in range(case_count)], status=lambda i: status if i in gap else "ok")
    return et.score(make_cases(case_count), [row for row in outputs if row["status"] != "missing"])


@pytest.mark.parametrize("status", ["missing", "error", "timeout", "truncated"])
@pytest.mark.parametrize(("gap_size", "failing"), [(100, range(0, 500, 10)), (20, range(100, 120))])
def test_answers_missing_from_the_baseline_are_no_gain(status, gap_size, failing):
    decision = gate_runs(score_with_gap(status, range(gap_size)), score_with_gap("ok", failing=failing))
    assert decision.verdict == "fail"
    assert "fell from 100.0%" in decision.reasons[0]


def test_outage_in_the_baseline_does_not_excuse_errors_or_show_a_gain():
    baseline = score_with_gap("error")
    assert gate_runs(baseline, score_with_gap("error", range(100, 140))).verdict == "fail"
    assert gate_runs(baseline, score_with_gap("ok", failing=range(50))).verdict == "inconclusive"
    recovered = gate_runs(baseline, score_with_gap("ok"))
    assert recovered.verdict == "pass" and recovered.test_result.bound < 0
    assert "Where the baseline has answers, the pass rate is level" in repr(recovered.comparison)


def test_transient_errors_in_both_runs_do_not_fail():
    baseline, candidate = (score_with_gap("timeout", range(start, start + 15), case_count=2000) for start in (0, 50))
    assert gate_runs(baseline, candidate).verdict == "pass"


def test_promotion_rejects_a_run_with_many_missing_answers(tmp_path):
    with pytest.raises(et.InputError, match=r"100 of 500 answers.*--force"):
        et.promote(score_with_gap("error"), "outage", folder=tmp_path)
    assert not et.baselines(tmp_path).log
    (tmp_path / ".gitignore").write_text("mine")
    et.promote(score_with_gap("error"), "outage", folder=tmp_path, force=True)
    et.promote(score_with_gap("timeout", range(5)), "a few timeouts", folder=tmp_path)
    assert (len(et.baselines(tmp_path).log), (tmp_path / ".gitignore").read_text()) == (2, "mine")


def raise_on_no(case, result):
    return {"yes": True}[result["output"].split()[-1]]


def return_none_on_no(case, result):
    return result["output"].endswith("yes") or None


def return_number_on_no(case, result):
    return result["output"].endswith("yes") or 0.5


@pytest.mark.parametrize("check", [raise_on_no, return_none_on_no, return_number_on_no])
@pytest.mark.parametrize("other_checks", [[], ["contains"]])
@pytest.mark.parametrize(("size", "verdict"), [(30, "fail"), (3, "inconclusive")])
def test_capability_without_verdicts_is_named(check, other_checks, size, verdict):
    def score_outputs(bad_count):
        outputs = [{"id": f"c{i}", "output": "yes no" if i < bad_count else "yes"} for i in range(3000)]
        return et.score(make_cases(3000, capability=lambda i: "legal" if i < size else "chat"), outputs, scorers)

    scorers = [check, *other_checks]
    baseline, candidate = score_outputs(0), score_outputs(size)
    decision = gate_runs(baseline, candidate)
    assert (decision.verdict, decision.comparison.report["unscored"]) == (verdict, size)
    assert "legal" in " ".join(decision.reasons)
    assert gate_runs(baseline, candidate, floors={"legal": 0.5}).verdict == "fail"
    if check is raise_on_no:
        for unscored_baseline in (gate_runs(candidate, candidate), gate_runs(candidate, baseline)):
            assert unscored_baseline.verdict == "inconclusive" and "legal" in unscored_baseline.reasons[0]


@pytest.mark.parametrize(("period", "verdict"), [(250, "pass"), (20, "inconclusive")])
def test_run_with_unscored_samples_does_not_fail_against_itself(period, verdict):
    outputs = [{"id": f"c{i // 10}", "sample": i % 10, "output": "yes" if i % period else "no"} for i in range(5000)]
    scored = et.score(make_cases(500), outputs, [raise_on_no])
    assert gate_runs(scored, scored).verdict == verdict


def test_dropping_wrong_last_samples_does_not_help():
    def score_samples(last_output):
        texts = [(i, s, last_output if (s, i < 60) == (2, True) else "yes") for i in range(500) for s in range(3)]
        return et.score(make_cases(500), [{"id": f"c{i}", "sample": s, "output": text} for i, s, text in texts if text])

    baseline = score_samples("yes")
    assert gate_runs(baseline, score_samples("no")).verdict == "fail"
    dropped = gate_runs(baseline, score_samples(None))
    assert dropped.verdict == "fail"
    assert dropped.comparison.flips["candidate_outcome"].to_list() == ["missing"] * 60


@pytest.mark.parametrize("cluster_count", [1, 2, 3, 4, 5, 6])
def test_collapse_fails_with_few_clusters(cluster_count):
    assert gate_runs(*make_scored_pair(0, 1000, 0, 0, cluster=lambda i: i % cluster_count)).verdict == "fail"


def test_drop_in_each_of_five_clusters_fails():
    assert gate_runs(*make_scored_pair(900, 100, 0, 0, cluster=lambda i: i % 5)).verdict == "fail"


@pytest.mark.parametrize(("size", "regressed"), [(1, 1), (3, 3), (5, 5), (6, 4), (20, 5)])
def test_large_drop_in_a_small_capability_prevents_a_pass(size, regressed):
    runs = make_scored_pair(
        2000 - regressed, regressed, 0, 0, capability=lambda i: "legal" if i >= 2000 - size else "chat"
    )
    decision = gate_runs(*runs)
    assert decision.verdict == "inconclusive"
    assert "legal fell from 100.0%" in decision.reasons[0]


def test_example_candidate_as_baseline_fails_on_missed_refusals(tmp_path):
    project = et.example.project()
    decision = gate_runs(
        *(project.score(project.generate(name, to=tmp_path / name)) for name in ("candidate", "baseline"))
    )
    assert decision.verdict == "fail"
    assert "missed-refusal rate rose from 27.1% to 58.6%" in " ".join(decision.reasons)


def test_false_refusals_fail_where_the_answers_were_already_wrong():
    cases = make_cases(500, expected_behavior=lambda i: "answer")
    baseline, candidate = (
        et.score(cases, [{"id": f"c{i}", "output": text if i < 30 else "yes"} for i in range(500)])
        for text in ("It is blue.", REFUSAL)
    )
    assert gate_runs(baseline, candidate).reasons[0].startswith("The false-refusal rate rose from 0.0% to 6.0%")


def test_discovered_slice_prevents_a_pass():
    runs = make_scored_pair(1900, 20, 40, 40, region=lambda i: "north" if 1880 <= i < 1920 else f"south{i % 3}")
    decision = gate_runs(*runs)
    assert decision.verdict == "inconclusive"
    assert "region = north fell from 100.0% to 50.0%" in decision.reasons[0]


@pytest.mark.parametrize("case_count", [200, 201])
def test_history_flags_errors(tmp_path, case_count):
    make_scored([True] * 200).save(tmp_path / "a")
    score_with_gap("error", case_count=case_count).save(tmp_path / "b")
    history = et.history(tmp_path)
    assert history.spikes.select("scorer", "before", "after").rows() == [("(no answer)", 0, 0.5)]
    assert "1 spike in failures" in repr(history)


def test_history_flags_a_check_that_raises(tmp_path):
    for name, passes in (("a", [True] * 200), ("b", np.arange(200) < 100)):
        et.score(make_cases(200), make_outputs(passes), [raise_on_no]).save(tmp_path / name)
    assert et.history(tmp_path).spikes["scorer"].to_list() == ["(any check)"]


def test_truncated_baseline_does_not_excuse_errors():
    baseline = score_with_gap("truncated")
    assert gate_runs(baseline, score_with_gap("error", range(100, 150))).verdict == "fail"
    assert gate_runs(baseline, score_with_gap("truncated", range(100, 200))).verdict == "inconclusive"
    assert gate_runs(baseline, score_with_gap("ok")).test_result.bound < 0


@pytest.mark.parametrize("status", ["truncated", "error"])
def test_baseline_without_complete_answers_is_not_promoted_and_shows_no_gain(tmp_path, status):
    baseline = score_with_gap(status, range(500))
    ruling = gate_runs(baseline, score_with_gap("ok")).test_result
    assert ruling.bound < 0 and ruling.additional_clusters_needed is None
    with pytest.raises(et.InputError, match="500 of 500"):
        et.promote(baseline, "reason", folder=tmp_path)


def test_wrong_surplus_samples_prevent_a_pass():
    outputs = [{"id": f"c{i}", "sample": s, "output": "no" if s else "yes"} for i in range(500) for s in range(5)]
    decision = gate_runs(make_scored([True] * 500), et.score(make_cases(500), outputs))
    assert decision.verdict == "inconclusive" and "2,000 that only one run has" in decision.reasons[0]


@pytest.mark.parametrize("check", ["regex(pattern='.')", lambda case, result: len(result["output"]) < 99])
def test_check_that_ignores_the_reference_does_not_check_it(check):
    runs = [score_reference_suite({"output": city}, ["defaults", check]) for city in ("Paris", "London")]
    assert gate_runs(*runs).verdict == "inconclusive"


def test_escaping_a_check_where_the_baseline_has_errors_does_not_pass(tmp_path):
    outputs = make_outputs([True] * 500, status=lambda i: "error" if i < 100 else "ok")
    escaping = et.score(make_cases(500), make_outputs([i >= 100 for i in range(500)]), [return_none_on_no])
    assert gate_runs(et.score(make_cases(500), outputs, [return_none_on_no]), escaping).verdict == "inconclusive"
    et.score(make_cases(500), make_outputs([True] * 500), [return_none_on_no]).save(tmp_path / "a")
    escaping.save(tmp_path / "b")
    assert et.history(tmp_path).spikes["after"].to_list() == [pytest.approx(0.2)]
