import numpy as np
import polars as pl
import pytest

import evaltools as et
from evaltools import stats
from evaltools.comparison import label_correction
from tests.judges.scripted import (
    extract_prompt_section,
    make_judge_cases,
    make_judge_reply,
    make_judgments,
    score_judgments,
)


def get_width(estimate):
    return estimate["high"] - estimate["low"]


def add_clusters(cases):
    return [case | {"cluster": f"document {i // 20}"} for i, case in enumerate(cases)]


def test_pointwise_intervals_are_over_clusters(tmp_path):
    truths = [i % 2 == 0 for i in range(200)]
    verdicts = [truth != (i < 40) for i, truth in enumerate(truths)]  # wrong on two whole clusters of ten
    labels = [{"id": f"c{i}", "label": truth} for i, truth in enumerate(truths)]
    independent = et.calibrate_judge(make_judgments(tmp_path, verdicts, truths), labels)
    judgments = make_judgments(tmp_path, verdicts, truths, cases=add_clusters(make_judge_cases(200)))
    clustered = et.calibrate_judge(judgments)
    for name in ("agreement", "kappa", "weighted_kappa", "false_pass", "false_fail"):
        assert clustered.report[name]["value"] == independent.report[name]["value"]
        assert get_width(clustered.report[name]) > 2.5 * get_width(independent.report[name])
    expected_low = clustered.report["agreement"]["low"]
    assert clustered.slices()["agreement_low"][0] == clustered.audits["agreement_low"][0] == expected_low
    assert et.judge_agreement([judgments, judgments])["agreement_low"][0] < 0.8
    run = et.load(score_judgments(judgments).save(tmp_path / "run"))
    assert label_correction.compute_judge_agreement(run.specs[0], run).agreement.rate.low == pytest.approx(expected_low)


def test_pairwise_intervals_are_over_clusters(tmp_path):
    def prefer_a_model(case):
        return make_judge_reply("A" if "alpha" in extract_prompt_section(case["input"], "answer_A") else "B")

    def compute_report(cases):
        outputs = {name: [{"id": case["id"], "output": name} for case in cases] for name in ("alpha", "beta")}
        arena = et.judges.pairwise(cases, outputs, et.judges.get("pairwise", prefer_a_model), tmp_path, resume=True)
        winner = pl.when(pl.int_range(pl.len()) < 40).then(pl.lit("model_b")).otherwise(pl.lit("model_a"))
        votes = arena.matches.select("prompt_id", "model_a", "model_b", winner=winner)
        report = et.calibrate_judge(arena, votes).report
        assert et.calibrate_judge(arena.matches, votes).report == report
        return report

    independent, clustered = compute_report(make_judge_cases(200)), compute_report(add_clusters(make_judge_cases(200)))
    assert clustered["agreement"]["value"] == independent["agreement"]["value"] == 0.8
    for name in ("agreement", "consistency", "length"):
        assert get_width(clustered[name]) > 2.5 * get_width(independent[name])
    assert independent["length"]["flagged"] and not clustered["length"]["flagged"]


def test_threshold_error_intervals_are_over_clusters():
    pairs = [
        {
            "input": f"q{i}",
            "reference": "yes",
            "output": "yes" if (i % 2 == 0) != (i < 40) else "no",
            "label": i % 2 == 0,
        }
        for i in range(200)
    ]
    independent, clustered = (
        et.calibrate(rows, "token_f1").errors(0.5).overall for rows in (pairs, add_clusters(pairs))
    )
    assert clustered.rate == independent.rate == 0.2
    assert get_width(vars(clustered)) > 2.5 * get_width(vars(independent))


def test_corrected_intervals_cover_when_only_the_labels_are_clustered():
    rng, clusters, trial_count = np.random.default_rng(0), np.arange(400) // 20, 300
    rate_hits = change_hits = 0
    for _ in range(trial_count):
        truth = (rng.random(20) < 0.6)[clusters].astype(float)
        verdicts = (rng.random(400) < 0.7).astype(float)
        is_labeled = rng.permutation(400) < 150
        labels, ones = np.where(is_labeled, truth, np.nan), np.where(is_labeled, 1.0, np.nan)
        rate = stats.corrected_rate(verdicts, labels, clusters)
        change = stats.corrected_change(np.ones(400), verdicts, ones, labels, clusters)
        rate_hits += rate.low <= 0.6 <= rate.high
        change_hits += change.low <= -0.4 <= change.high
    assert min(rate_hits, change_hits) / trial_count >= 0.93
