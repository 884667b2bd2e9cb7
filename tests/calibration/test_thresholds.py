import tomllib

import numpy as np
import polars as pl
import pytest

import evaltools as et

EXAMPLE = et.example.HOME / "data"


def parse_score(case, result) -> float:
    assert "label" not in case
    return float(result["output"])


def sample_pairs(n=200, separation=4.0, seed=0):
    """Return pairs whose correct outputs score `separation` standard deviations above the incorrect ones."""
    label = np.arange(n) % 2 == 0
    values = np.random.default_rng(seed).normal(separation * label)
    return pl.DataFrame({"reference": [f"r{i}" for i in range(n)], "output": values.astype(str), "label": label})


def make_text_pairs(n=60):
    return [
        {"id": i, "reference": f"Plan {i} keeps files for 30 days.", "output": output, "label": label}
        for i in range(n)
        for output, label in ((f"Plan {i} stores them 30 days.", "yes"), ("Ask the team for files.", "no"))
    ]


def test_error_counts_match_frozen_scorer():
    pairs = sample_pairs(separation=1)
    calibration = et.calibrate(pairs, parse_score)
    for threshold in (0.3, float(pairs["output"][0]), float(pairs["output"][1])):
        passed = et.score(pairs.drop("label"), scorers=[calibration.freeze(threshold)]).scores["passed"]
        errors = calibration.errors(threshold)
        assert errors.false_pass.count == (passed & ~pairs["label"]).sum()
        assert errors.false_fail.count == (~passed & pairs["label"]).sum()
        assert errors.false_pass.high == et.stats.wilson(errors.false_pass.count, 100).high
        assert calibration.mistakes(threshold).height == errors.overall.count
    assert calibration.sweep["false_pass"].is_sorted(descending=True)
    assert calibration.sweep.select("false_pass", "false_fail").gather([0, -1]).rows() == [(1, 0), (0, 1)]


def test_expected_false_pass_rate_is_within_limit():
    from scipy.stats import norm

    true_rates = [
        norm.sf(et.calibrate(sample_pairs(160, 2, seed), parse_score, false_pass=0.1).candidate) for seed in range(60)
    ]
    assert 0.05 < np.mean(true_rates) < 0.1


def test_held_out_pairs_do_not_affect_candidate():
    pairs = sample_pairs().with_columns(held_out=pl.int_range(200) >= 100)
    corrupted = pairs.with_columns(label=pl.col("label") != pl.col("held_out"))
    good, bad = et.calibrate(pairs, parse_score), et.calibrate(corrupted, parse_score)
    assert good.threshold == bad.candidate
    assert bad.threshold is None
    assert "held out" in bad.objection


def test_split_is_by_input_and_independent_of_row_order():
    pairs = sample_pairs().with_columns(input=(pl.int_range(200) // 4).cast(pl.String))
    forward, backward = et.calibrate(pairs, parse_score), et.calibrate(pairs.reverse(), parse_score)
    assert forward.pairs.group_by("input").agg(pl.col("held_out").n_unique())["held_out"].max() == 1
    assert forward.held_out == backward.held_out
    assert forward.freeze().signature == backward.freeze().signature


def test_threshold_is_none_when_limits_cannot_be_met():
    overlapping = et.calibrate(sample_pairs(separation=0.5), parse_score)
    assert overlapping.threshold is None
    assert "NO THRESHOLD WILL DO" in repr(overlapping)
    with pytest.raises(et.InputError, match=r"no acceptable threshold.*of the right answers"):
        overlapping.freeze()
    assert "label at least 38" in et.calibrate(sample_pairs(20, separation=50), parse_score).objection
    assert et.calibrate(sample_pairs(separation=-3), parse_score, false_pass=None).threshold is None


def test_no_limit_minimizes_error_count():
    calibration = et.calibrate(sample_pairs(separation=2), parse_score, false_pass=None)
    min_error_count = min(
        calibration.errors(value, held_out=False).overall.count for value in calibration.pairs["value"]
    )
    assert calibration.errors(calibration.threshold, held_out=False).overall.count == min_error_count


def test_frozen_threshold_round_trips_through_save_and_eval_toml(tmp_path):
    calibration = et.calibrate(make_text_pairs(), "token_f1")
    scorer = calibration.freeze()
    assert f"threshold:{calibration.threshold}|calibration:{calibration.labels_hash}" in scorer.signature
    et.score(make_text_pairs()[::2], scorers=[scorer]).save(tmp_path)
    assert [(spec.signature, spec.check) for spec in et.score(tmp_path).specs] == [(scorer.signature, True)]
    line = et.views.thresholds.frozen(calibration).to_text().split("`")[-2]
    assert et.scorers.get(tomllib.loads(f"x = {line}")["x"]).signature == scorer.signature
    relabeled = [make_text_pairs()[0] | {"label": "no"}, *make_text_pairs()[1:]]
    assert et.calibrate(relabeled, "token_f1").labels_hash != calibration.labels_hash


def test_near_misses_reject_overlap_scorer():
    calibration = et.calibrate(make_text_pairs(), "token_f1", near_misses=True)
    assert calibration.threshold is None
    assert calibration.pairs["id"].str.ends_with(":number_changed").sum() == 60
    assert calibration.pairs["cluster"].n_unique() == 60


def test_scorer_exception_fails_pair_and_html_is_escaped():
    pairs = sample_pairs().with_columns(pl.col("output").replace(sample_pairs()["output"][0], "<img src=x>"))
    calibration = et.calibrate(pairs, parse_score)
    assert calibration.errors(-100).false_fail.count == 1
    page = et.views.thresholds.each([calibration]).to_html()
    assert "1 pair could not be scored" in page
    assert "&lt;img" in page
    assert "<img" not in page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pairs: pairs.drop("label"), 'no "label" column'),
        (lambda pairs: pairs.with_columns(label=pl.lit("maybe")), 'row 1: label is "maybe"; use true or false'),
        (lambda pairs: pairs.with_columns(label=True), "need both correct and incorrect outputs"),
        (lambda pairs: pairs.drop("reference"), "scored none of the pairs"),
        (lambda pairs: pairs.with_columns(cluster=pl.lit("a"), held_out="label"), "other side of held_out"),
    ],
)
def test_invalid_pairs_error_has_hint(change, message):
    with pytest.raises(et.InputError, match=message):
        et.calibrate(change(sample_pairs(20)), "token_f1")


def test_example_tuning_and_held_out_pairs_are_disjoint():
    tuning, held_out = (pl.read_ndjson(EXAMPLE / f"pairs_{part}.jsonl") for part in ("tuning", "held_out"))
    assert not {*tuning["reference"], *tuning["output"]} & {*held_out["reference"], *held_out["output"]}
    assert {*tuning["labelled_by"], *held_out["labelled_by"]} == {"model"}


@pytest.mark.models
def test_no_cosine_separates_near_misses_from_paraphrases():
    assert "of the right answers" in et.calibrate(EXAMPLE / "pairs_tuning.jsonl", "embedding").objection


def test_false_fails_may_have_no_limit():
    rows = [{"input": f"q{n // 2}", "output": str(n % 7 + n % 2), "label": n % 2} for n in range(200)]

    def value(case, result):
        return float(result["output"])

    assert et.calibrate(rows, value).threshold is None
    unlimited = et.calibrate(rows, value, false_fail=None)
    assert 6 < unlimited.threshold < 7 and str(unlimited.threshold) in repr(unlimited)
