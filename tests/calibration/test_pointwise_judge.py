import pytest

import evaltools as et
from benchmarks import judges as benchmark
from tests.judges.scripted import (
    judge_by_wording,
    make_judge_cases,
    make_judge_outputs,
    make_judge_reply,
    make_judgments,
)


def make_labels(truths, **columns):
    return [{"id": f"c{i}", "label": "YES" if is_correct else "NO", **columns} for i, is_correct in enumerate(truths)]


def test_metrics_match_known_confusion_matrix(tmp_path):
    verdicts, truths = [1] * 25 + [0] * 25, [1] * 20 + [0] * 5 + [1] * 10 + [0] * 15
    cases = [case | {"capability": "first" if i < 20 else "rest"} for i, case in enumerate(make_judge_cases(50))]
    calibration = et.calibrate_judge(make_judgments(tmp_path, verdicts, cases=cases), make_labels(truths))
    report = calibration.report
    assert report["matrix"] == {"NO": {"NO": 15, "YES": 5}, "YES": {"NO": 10, "YES": 20}}
    metrics = [report[name]["value"] for name in ("agreement", "kappa", "false_pass", "false_fail")]
    assert metrics == pytest.approx([0.7, 0.4, 5 / 20, 10 / 30])
    assert (report["rates"][0]["judged"]["rate"], report["rates"][0]["corrected"]["rate"]) == (0.5, 0.6)
    assert calibration.slices().select("capability", "n", "agreement").rows() == [("first", 20, 1), ("rest", 30, 0.5)]
    assert calibration.disagreements.height == 15
    assert "UNCALIBRATED" in repr(calibration) and "labelled YES" in calibration._repr_html_()


def test_length_and_self_preference_bias_are_flagged(tmp_path):
    outputs = make_judge_outputs([i < 20 for i in range(40)])
    outputs = [row | {"model": "mine-2025" if i < 20 else "mineral"} for i, row in enumerate(outputs)]
    judgments = et.judge(make_judge_cases(40), outputs, et.judges.get("faithfulness", judge_by_wording), tmp_path)
    report = et.calibrate_judge(judgments, make_labels([0] * 40), own="mine").report
    assert report["length"]["flagged"] and report["self_preference"]["flagged"]
    assert report["length"]["value"] == report["self_preference"]["value"] == 1
    unbiased = et.calibrate_judge(judgments, make_labels([i < 20 for i in range(40)]), own="mine").report
    assert not unbiased["length"]["flagged"] and not unbiased["self_preference"]["flagged"]


def test_drift_between_audits_is_flagged(tmp_path):
    judgments = make_judgments(tmp_path, [1] * 60)
    judgments.add_labels(make_labels([1] * 60, audit="spring")[:30], by="model")
    calibration = et.calibrate_judge(judgments, make_labels([i % 2 for i in range(60)], audit="autumn")[30:])
    assert calibration.audits.select("audit", "agreement").rows() == [("spring", 1), ("autumn", 0.5)]
    assert calibration.report["drift"]["flagged"] and calibration.report["model_labelled"] == 30


def test_agreement_between_judges(tmp_path):
    first = make_judgments(tmp_path / "a", [1, 1, 1, 0])
    second = et.judge(
        first.cases, first.outputs, et.judges.get("faithfulness", lambda c: make_judge_reply("YES")), tmp_path / "b"
    )
    assert et.judge_agreement([first, second]).select("n", "agreement", "kappa").rows() == [(4, 0.75, 0)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "c0", "label": "MAYBE"}], "use NO or YES"),
        ([{"id": "c9", "label": "YES"}], "no such output"),
        ([{"id": "c0", "label": "YES", "output": "of another run"}], "no such output"),
        ([{"id": "c0", "label": "YES"}, {"id": "c0", "label": "NO"}], "two labels"),
        (None, "no answer has both"),
    ],
)
def test_invalid_labels_are_rejected_and_not_stored(tmp_path, rows, message):
    judgments = make_judgments(tmp_path, [1, 0])
    with pytest.raises(et.InputError, match=message):
        et.calibrate_judge(judgments, rows)
    assert not judgments.annotation_store.file_path.exists()


def test_llmbar_matches_published_agreement(public_data, tmp_path):
    strong, weak = (benchmark.calibrate_on_llmbar(public_data, name, tmp_path) for name in ("GPT-4", "ChatGPT"))
    assert [order["count"] for order in strong["orders"].values()] == [95, 96] and strong["consistency"]["count"] == 95
    assert [order["count"] for order in weak["orders"].values()] == [80, 83]
    assert weak["position"]["flagged"] and not strong["position"]["flagged"]


def test_llmfao_position_bias_is_flagged(public_data):
    bias = benchmark.calibrate_on_llmfao(public_data, "gpt3")["position"]
    assert bias["flagged"] and bias["value"] > 0


def test_nq301_agreement_and_interval_coverage(public_data, tmp_path):
    calibration = benchmark.judge_nq301(public_data, tmp_path)
    report = calibration.report
    assert (report["n"], round(report["agreement"]["value"], 3), round(report["kappa"]["value"], 3)) == (
        1487,
        0.848,
        0.695,
    )
    verdicts, labels = (calibration.labeled_verdicts[name].to_numpy() * 1.0 for name in ("passed", "truly_passed"))
    for n, saving in ((30, 0.15), (50, 0.2), (150, 0.2)):
        result = benchmark.simulate_rate_coverage(lambda _: (verdicts, labels), labels.mean(), n)
        assert result["coverage"] >= 0.93 and result["narrower"] >= saving
