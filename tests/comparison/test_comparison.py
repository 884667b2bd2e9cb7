import random

import numpy as np
import pytest
import sacrebleu
from pytest import approx
from scipy import stats

import evaltools as et
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair


def test_paired_metrics_match_known_values():
    comparison = et.compare(*make_scored_pair(420, 28, 12, 40))
    report = comparison.report
    assert [report[key] for key in ("n", "both_pass", "regressed", "fixed", "both_fail")] == [500, 420, 28, 12, 40]
    assert [report[key] for key in ("baseline_rate", "candidate_rate", "delta", "low", "high")] == approx(
        [0.896, 0.864, -0.032, -0.0586, -0.0076], abs=5e-5
    )
    assert report["p_value"] == approx(0.016589, abs=1e-6)
    assert report["capabilities"]["all"]["p_value"] == report["p_value"]
    assert comparison.flips["change"].to_list() == ["regressed"] * 28 + ["fixed"] * 12
    first_flip = comparison.flips.row(0, named=True)
    assert (first_flip["id"], first_flip["baseline_output"], first_flip["candidate_output"]) == ("c420", "yes", "no")
    assert first_flip["candidate_reason"] == 'contains: expected "yes"; found "no"'
    assert et.gate(comparison).verdict == "fail"


def test_flips_in_one_cluster_count_as_one_observation():
    assert et.compare(*make_scored_pair(190, 10, 0, 0)).report["p_value"] < 0.01
    assert et.compare(*make_scored_pair(190, 10, 0, 0, cluster=lambda i: i // 10)).report["p_value"] == 1


def score_repeated(*passes):
    outputs = [
        {"id": f"c{i}", "sample": s, "output": "yes" if passed else "no"}
        for i, row in enumerate(passes)
        for s, passed in enumerate(row)
    ]
    return et.score(make_cases(len(passes)), outputs)


def test_flaky_cases_are_distinguished_from_significant_flips():
    comparison = et.compare(
        score_repeated([1, 1, 1], [1, 1, 1], [1, 0, 1]), score_repeated([1, 0, 1], [0, 0, 0], [0, 1, 1])
    )
    assert comparison.flips.select("id", "flaky", "candidate_output").rows() == [
        ("c1", False, "no"),
        ("c0", True, "no"),
    ]
    assert (comparison.report["flaky"], comparison.report["delta"]) == (2, approx(-4 / 9))


def test_unequal_sample_counts_are_equalized_and_reported():
    comparison = et.compare(score_repeated([1], [1]), score_repeated([1, 0, 0], [0, 1, 1]))
    assert (comparison.report["regressed"], comparison.report["left_out"]["samples"]) == (1, 4)


def test_unscored_and_declined_pairs_are_counted_separately():
    def check_or_decline(case, result):
        return {"yes": True, "skip": None}[result["output"]]

    cases = make_cases(3)
    runs = [
        et.score(cases, [{"id": f"c{i}", "output": o} for i, o in enumerate(texts)], [check_or_decline])
        for texts in (["yes"] * 3, ["yes", "skip", "crash"])
    ]
    report = et.compare(*runs).report
    assert (report["n"], report["unscored"], report["regressed"]) == (1, 2, 0)


@pytest.mark.parametrize(
    ("cases", "scorers", "message"),
    [
        (make_cases(4), None, "only the candidate has the cases c3"),
        (make_cases(3, must_contain=lambda i: "yes" if i else "no"), None, "must_contain differs for c0"),
        (make_cases(3, capability=lambda i: "x"), None, "capability differs"),
        (make_cases(3), ["contains", "regex(pattern='y')"], r"only the candidate was checked by regex\|v:1\|pattern:y"),
    ],
)
def test_incomparable_runs_are_rejected(cases, scorers, message):
    with pytest.raises(et.InputError, match=f"{message}.*et.attribute"):
        et.compare(make_scored([True] * 3), et.score(cases, make_outputs([True] * 3), scorers))


def test_change_in_label_read_by_function_is_rejected():
    def matches_gold(case, result):
        return case["gold"] == result["output"]

    runs = [
        et.score(make_cases(1, input=str, gold=lambda i, g=gold: g), make_outputs([True]), [matches_gold])
        for gold in ("yes", "no")
    ]
    with pytest.raises(et.InputError, match="gold differs"):
        et.compare(*runs)


def test_notes_and_unpaired_diagnostic_do_not_block():
    candidate = et.score(make_cases(3, notes=str), make_outputs([True] * 3), ["defaults", lambda case, result: 0.5])
    assert et.compare(make_scored([True] * 3), candidate).report["left_out"] == {
        "columns": ["notes"],
        "scorers": ["lambda"],
    }


def test_common_compares_only_identical_cases():
    candidate = et.score(
        make_cases(5, must_contain=lambda i: "no" if i == 1 else "yes")[1:],
        make_outputs([True, True, False, True, True])[1:],
    )
    comparison = et.compare(make_scored([True] * 4), candidate, common=True)
    assert comparison.report["left_out"] == {"only_baseline": ["c0"], "only_candidate": ["c4"], "changed": ["c1"]}
    assert (comparison.report["n"], comparison.flips["id"].to_list()) == (2, ["c2"])
    assert "Left out: 1 case that only the baseline has (c0)" in repr(comparison)


def test_paired_changes_in_scorers_corpus_scores_and_operations():
    rng = random.Random(1)
    references = [" ".join(rng.choices("abcdefgh", k=12)) for _ in range(40)]
    texts = [
        [" ".join(w if rng.random() > noise else "z" for w in text.split()) for text in references]
        for noise in (0.1, 0.3)
    ]
    cases = [{"id": i, "reference": text} for i, text in enumerate(references)]
    runs = [
        et.score(
            cases, [{"id": i, "output": t, "latency_s": i + delay} for i, t in enumerate(side)], ["token_f1", "bleu"]
        )
        for side, delay in zip(texts, (0, 2), strict=True)
    ]
    report = et.compare(*runs).report
    before, after = (np.array(run.scores.filter(scorer="token_f1")["value"]) for run in runs)
    f1 = report["scorers"]["token_f1"]
    assert (f1["low"], f1["high"]) == approx(tuple(stats.ttest_rel(after, before).confidence_interval()))
    corpus_change, (baseline, candidate) = (
        report["scorers"]["bleu"]["corpus"],
        (sacrebleu.corpus_bleu(side, [references]).score for side in texts),
    )
    assert corpus_change["delta"] == approx(candidate - baseline)
    assert corpus_change["low"] < corpus_change["delta"] < corpus_change["high"] < 0
    assert [report["operations"][key]["delta"] for key in ("latency_p50", "latency_p95", "latency_mean")] == approx(
        [2, 2, 2]
    )


def test_attribution_separates_measurement_from_system(tmp_path):
    make_scored([True, True, True, False]).save(tmp_path / "old")
    relabeled_cases = make_cases(4, must_contain=lambda i: "no" if i == 0 else "yes")
    et.score(relabeled_cases, make_outputs([True, False, True, True])).save(tmp_path / "new")
    attribution = et.attribute(tmp_path / "old", tmp_path / "new")
    assert attribution.measurement.flips.select("id", "change").rows() == [("c0", "regressed")]
    assert attribution.system.flips.select("id", "change").rows() == [("c1", "regressed"), ("c3", "fixed")]
    assert attribution.changes == ["must_contain differs for c0"]
    assert "delta" not in attribution.report
    assert "The measurement changed" in attribution._repr_html_()
    assert et.gate(attribution).comparison is attribution.system
    with pytest.raises(et.InputError, match="change of measurement"):
        et.gate(attribution.measurement)


def test_attribution_with_new_function_and_changed_input(tmp_path):
    def check_case_id(case, result):
        return case["id"] != "c0"

    baseline = make_scored([True] * 3, input=lambda i: "q")
    candidate = et.score(
        make_cases(3, input=lambda i: "Q" if i == 2 else "q"), make_outputs([True] * 3), ["defaults", check_case_id]
    )
    with pytest.raises(et.InputError, match="different inputs in the cases c2"):
        et.attribute(baseline, candidate)
    attribution = et.attribute(baseline, candidate, common=True)
    assert (
        attribution.measurement.report["regressed"],
        attribution.system.report["regressed"],
        attribution.system.left_out,
    ) == (
        1,
        0,
        {"changed": ["c2"]},
    )
    assert attribution.changes[0].startswith("it is now checked by function|")
    assert [difference.side for difference in attribution.differences] == ["candidate"]
    with pytest.raises(et.InputError, match="cannot rebuild"):
        et.attribute(baseline, candidate.save(tmp_path), common=True)


def test_compare_many_corrects_for_multiple_comparisons():
    baseline, worse = make_scored_pair(420, 28, 12, 40, capability=lambda i: f"s{i % 2}")
    multi_comparison = et.compare_many(baseline, {"worse": worse, "a": baseline, "b": baseline, "c": baseline})
    row = multi_comparison.table.row(-1, named=True)
    assert (row["run"], row["p_adjusted"]) == ("worse", approx(4 * 0.016589, abs=1e-5))
    assert row["low"] < -0.0586
    assert multi_comparison.capabilities.height == 8
    assert "None of the 4 runs differs" in repr(multi_comparison)
    assert "<svg" in multi_comparison._repr_html_()
