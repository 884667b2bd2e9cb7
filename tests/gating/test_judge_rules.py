import pytest

import evaltools as et
from tests.judges.scripted import (
    judge_by_wording,
    label_with_ground_truth,
    make_judge_cases,
    make_judge_outputs,
    make_judgments,
    score_judgments,
)

CASE_COUNT = 200
BASELINE_PASSES = [i % 4 > 0 for i in range(CASE_COUNT)]


def make_label_rows(labels, ids):
    return [{"id": f"c{i}", "label": bool(labels[i])} for i in ids]


def test_gate_rejects_uncalibrated_judge_in_saved_runs(tmp_path):
    judgments = make_judgments(tmp_path / "judge", BASELINE_PASSES)
    score_judgments(judgments).save(tmp_path / "run")
    with pytest.raises(et.InputError, match=r"uncalibrated judge faithfulness.*0 labels.*et\.label"):
        et.gate(et.compare(tmp_path / "run", tmp_path / "run"))
    label_with_ground_truth(et.label(judgments, 40))
    score_judgments(judgments).save(tmp_path / "run")
    judgments.annotation_store.file_path.unlink()
    decision = et.gate(et.compare(tmp_path / "run", tmp_path / "run"))
    assert decision.verdict == "pass" and "kappa with 40 labels is 1" in decision.reasons[-2]


def test_diagnostic_judge_needs_calibration_only_with_floor(tmp_path):
    cases = [case | {"must_contain": "sounds"} for case in make_judge_cases(CASE_COUNT)]
    run = et.score(
        cases,
        make_judge_outputs(BASELINE_PASSES),
        ["contains", make_judgments(tmp_path, BASELINE_PASSES, diagnostic=True)],
    )
    assert et.gate(et.compare(run, run))
    with pytest.raises(et.InputError, match="uncalibrated"):
        et.gate(et.compare(run, run), {"scorer_floors": {"faithfulness": 0.5}})


@pytest.mark.parametrize(
    ("labels", "message"),
    [([i % 3 > 0 for i in range(CASE_COUNT)], "below 0.6"), ([True] * CASE_COUNT, "all pass or all fail")],
)
def test_disagreeing_or_constant_labels_do_not_calibrate(tmp_path, labels, message):
    judgments = make_judgments(tmp_path, BASELINE_PASSES, labels)
    label_with_ground_truth(et.label(judgments, 40))
    with pytest.raises(et.InputError, match=message):
        et.gate(et.compare(score_judgments(judgments), score_judgments(judgments)))


def test_calibration_is_reused_until_judge_version_changes(tmp_path):
    label_with_ground_truth(et.label(make_judgments(tmp_path / "a", BASELINE_PASSES), 40))
    outputs = [row | {"output": f"Now it {row['output']}"} for row in make_judge_outputs(BASELINE_PASSES)]

    def score_later_run(directory, **settings):
        judge = et.judges.get("faithfulness", judge_by_wording, **settings)
        return score_judgments(
            et.judge(
                make_judge_cases(CASE_COUNT), outputs, judge, directory, labels=tmp_path / "a/labels.jsonl", resume=True
            )
        )

    same, other = score_later_run(tmp_path / "a"), score_later_run(tmp_path / "b", criterion="Is it backed?")
    assert et.gate(et.compare(same, same))
    with pytest.raises(et.InputError, match="0 labels"):
        et.gate(et.compare(other, other))
    assert same.scorer_version != other.scorer_version
    with pytest.raises(et.InputError, match="the judge faithfulness has version"):
        et.compare(same, other)


def make_misjudged_runs(tmp_path):
    """The candidate is wrong more often and sounds right more often."""
    labels = [i % 4 > 0 and i % 2 == 1 and i % 3 > 0 for i in range(CASE_COUNT)]
    return (
        make_judgments(tmp_path, BASELINE_PASSES),
        make_judgments(tmp_path, [True] * CASE_COUNT, labels),
        (sum(labels) - sum(BASELINE_PASSES)) / CASE_COUNT,
    )


def test_label_correction_detects_misjudged_regression(tmp_path):
    baseline, candidate, true_delta = make_misjudged_runs(tmp_path)
    label_with_ground_truth(et.label([baseline, candidate], 40, changed=True))
    for name, judgments in (("old", baseline), ("new", candidate)):
        score_judgments(judgments).save(tmp_path / name)
    comparison = et.compare(tmp_path / "old", tmp_path / "new")
    corrected = comparison.report["corrected"]
    assert comparison.report["delta"] == 0.25 and corrected["low"] < true_delta < corrected["high"] < 0
    assert corrected["labelled"] == 40 and "Corrected change" in repr(comparison)
    assert repr(comparison).startswith("WORSE: Corrected by labels")
    assert et.gate(comparison, {"min_judge_labels": 100}).verdict == "fail"
    decision = et.gate(comparison)
    assert decision.verdict == "fail" and "Corrected by labels on 40" in decision.reasons[0]
    assert decision.report["bound"] < 0
    with pytest.raises(et.InputError, match="floors would rest"):
        et.gate(comparison, {"floors": {"overall": 0.9}})
    assert et.attribute(score_judgments(baseline), score_judgments(candidate)).system.report["corrected"] == corrected


def test_fully_labeled_change_is_exact(tmp_path):
    baseline, candidate, true_delta = make_misjudged_runs(tmp_path)
    label_with_ground_truth(et.label([baseline, candidate], CASE_COUNT, changed=True))
    comparison = et.compare(score_judgments(baseline), score_judgments(candidate))
    assert comparison.report["corrected"]["delta"] == pytest.approx(true_delta)
    assert et.gate(comparison).reasons[0].startswith(f"The pass rate fell from 75.0% to {0.75 + true_delta:.1%}")


def test_nonrandom_labels_give_no_correction(tmp_path):
    baseline, candidate, _ = make_misjudged_runs(tmp_path)
    for judgments in (baseline, candidate):
        judgments.add_labels(make_label_rows(BASELINE_PASSES, range(0, CASE_COUNT, 4)))
    assert "corrected" not in et.compare(score_judgments(baseline), score_judgments(candidate)).report
    assert et.calibrate_judge(candidate).report["rates"][0]["corrected"] is None


def test_few_labels_do_not_override_calibrated_failure(tmp_path):
    after = [passed and i % 20 != 1 for i, passed in enumerate(BASELINE_PASSES)]
    outputs = [row | {"output": f"Now it {row['output']}"} for row in make_judge_outputs(after)]
    baseline = make_judgments(tmp_path, BASELINE_PASSES)
    candidate = et.judge(make_judge_cases(CASE_COUNT), outputs, baseline.judge, tmp_path, resume=True)
    label_with_ground_truth(et.label([baseline, candidate], 30))
    verdicts = {
        finding.rule: finding.verdict
        for finding in et.gate(et.compare(score_judgments(baseline), score_judgments(candidate))).findings
    }
    assert (verdicts["corrected overall"], verdicts["overall"]) == ("inconclusive", "fail")


def test_corrected_rate_includes_other_checks_and_errors(tmp_path):
    cases = [case | {"must_contain": "sounds" if i % 5 else "absent"} for i, case in enumerate(make_judge_cases(50))]
    labels = [i % 2 == 0 for i in range(50)]
    outputs = make_judge_outputs([True] * 50, labels)
    outputs[2]["status"] = "error"
    judgments = et.judge(cases, outputs, et.judges.get("faithfulness", judge_by_wording), tmp_path)
    label_with_ground_truth(et.label(judgments))
    assert "on 49 random cases, the pass rate is 38.0%" in repr(et.score(cases, outputs, ["contains", judgments]))


def test_declared_random_sample_is_kept_when_runs_share_outputs(tmp_path):
    baseline, candidate, _ = make_misjudged_runs(tmp_path)
    for judgments in (baseline, candidate):
        labels = ["is true" in output for output in judgments.outputs["output"]]
        judgments.add_labels(make_label_rows(labels, range(60)), random=True)
    assert [rate["corrected"]["labelled"] for rate in et.calibrate_judge([baseline, candidate]).report["rates"]] == [
        60,
        60,
    ]
    assert (
        et.compare(score_judgments(baseline), score_judgments(candidate)).report["corrected"]["labelled"] == 40
    )  # 20 of the 60 are unchanged


def test_repeated_samples_of_few_cases_do_not_calibrate(tmp_path):
    rows = make_judge_outputs([1, 0, 1, 0])
    outputs = [row | {"sample": n, "output": f"{row['output']} {n}"} for row in rows for n in range(10)]
    judgments = et.judge(make_judge_cases(4), outputs, et.judges.get("faithfulness", judge_by_wording), tmp_path)
    with pytest.raises(et.InputError, match="several outputs"):
        judgments.add_labels([{"id": "c0", "label": "YES"}])
    label_with_ground_truth(et.label(judgments))
    report = et.calibrate_judge(judgments).report
    assert report["agreement"]["low"] < et.stats.wilson(4, 4).low and report["kappa"]["low"] < 0.2
    assert report["false_pass"]["high"] > et.stats.wilson(0, 2).high
    run = et.score(make_judge_cases(4), outputs, [judgments])
    with pytest.raises(et.InputError, match="40 labels on 4 cases"):
        et.gate(et.compare(run, run))


def test_new_judge_is_calibrated_by_existing_labels(tmp_path):
    first = make_judgments(tmp_path / "a", BASELINE_PASSES)
    label_with_ground_truth(et.label(first, 40))
    judge = et.judges.get("faithfulness", judge_by_wording, criterion="Is it backed?")
    later = [row | {"output": f"Now it {row['output']}"} for row in make_judge_outputs(BASELINE_PASSES)]
    for outputs in (first.outputs, later):
        run = score_judgments(
            et.judge(
                make_judge_cases(CASE_COUNT),
                outputs,
                judge,
                tmp_path / "b",
                labels=first.annotation_store.file_path,
                resume=True,
            )
        )
    assert "kappa with 40 labels is 1" in et.gate(et.compare(run, run)).reasons[-2]


def test_changed_cases_include_same_output_with_other_retrieval(tmp_path):
    cases = [case | {"expected_sources": ["d"]} for case in make_judge_cases(40)]
    before = [row | {"retrieved": ["d"]} for row in make_judge_outputs([1] * 40)]
    after = [row | {"retrieved": ["e"]} for row in before[:20]] + [
        row | {"output": f"Now it {row['output']}"} for row in before[20:]
    ]
    runs = [
        et.judge(cases, o, et.judges.get("faithfulness", judge_by_wording), tmp_path, resume=True)
        for o in (before, after)
    ]
    label_with_ground_truth(et.label(runs, changed=True))
    recall = et.scorers.get("recall", threshold=1)
    comparison = et.compare(*(et.score(cases, run.outputs, [recall, run]) for run in runs))
    assert comparison.report["corrected"]["labelled"] == 40 and et.gate(comparison).verdict == "fail"
