import json

import choix
import evalica
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evaltools as et
from evaltools.ranking import simulate, uncertainty
from evaltools.ranking.votes import POINTS_PER_LOGIT
from tests.ranking.logs import compute_interval_widths, compute_ratings, make_evenly_spaced_ratings, make_votes

METHODS = ["bradley_terry", "elo", "skill"]


def convert_to_ratings(logits):
    return 1000 + POINTS_PER_LOGIT * (logits - np.mean(logits))


def test_win_rate_of_75_percent_is_191_points():
    table = et.rank(make_votes("A", "B", 75, 25)).table
    assert table["model", "n", "best_rank", "worst_rank"].rows() == [("A", 100, 1, 1), ("B", 100, 2, 2)]
    assert table["rating"].to_list() == pytest.approx([1095.424, 904.576], abs=1e-3)
    assert compute_ratings(make_votes("A", "B", 50, 0, ties=50)) == pytest.approx(
        compute_ratings(make_votes("A", "B", 75, 25))
    )


@pytest.mark.parametrize(("method", "tolerance"), [("bradley_terry", 0.01), ("elo", 1e-8)])
def test_llmfao_matches_published_scores(public_data, method, tolerance):
    published = pl.read_csv(public_data / "llmfao/llmfao-golden.csv").filter(algorithm=method)
    scores = published["score"].to_numpy()
    expected = dict(
        zip(published["item"], scores if method == "elo" else convert_to_ratings(np.log(scores)), strict=True)
    )
    assert compute_ratings(public_data / "llmfao/crowd-comparisons.csv", method) == pytest.approx(
        expected, abs=tolerance
    )


def test_fit_matches_evalica_and_choix():
    log = simulate(make_evenly_spaced_ratings(7), 600, ties=0.3).with_columns(
        weight=np.random.default_rng(0).uniform(0.1, 5, 600)
    )
    sides = {"model_a": evalica.Winner.X, "model_b": evalica.Winner.Y, "tie": evalica.Winner.Draw}
    columns = log["model_a"].to_list(), log["model_b"].to_list(), [sides[winner] for winner in log["winner"]]
    peer_estimates = evalica.bradley_terry(
        *columns, weights=log["weight"].to_list(), tolerance=1e-12, limit=9999
    ).scores
    assert compute_ratings(log) == pytest.approx(convert_to_ratings(np.log(peer_estimates)).to_dict(), abs=1e-4)
    assert compute_ratings(log.drop("weight"), "elo", k=20) == pytest.approx(
        evalica.elo(*columns, k=20).scores.to_dict()
    )
    decisive = log.filter(pl.col("winner") != "tie")["model_a", "model_b", "winner"]
    pairs = [(int(a[1]), int(b[1]))[:: 1 if winner == "model_a" else -1] for a, b, winner in decisive.rows()]
    expected = convert_to_ratings(choix.ilsr_pairwise(7, pairs))
    assert [rating for _, rating in sorted(compute_ratings(decisive).items())] == pytest.approx(expected, abs=1e-3)


def test_controls_match_logistic_regression_and_cover_true_effects():
    log = simulate(make_evenly_spaced_ratings(4), 4000, position=60, length=90)
    ranking = et.rank(log, control=["position", "length"])
    model_indicators = [
        ((log["model_a"] == model).cast(int) - (log["model_b"] == model).cast(int)).to_numpy()
        for model in ("m1", "m2", "m3")
    ]
    length_feature = np.log2((1 + log["length_a"].to_numpy()) / (1 + log["length_b"].to_numpy())).clip(-3, 3)
    peer_estimates = (
        sm.Logit((log["winner"] == "model_a").to_numpy(), np.c_[*model_indicators, length_feature, np.ones(4000)])
        .fit(disp=0)
        .params
    )
    assert ranking.table.sort("model")["rating"].to_list() == pytest.approx(
        convert_to_ratings(np.r_[0, peer_estimates[:3]])
    )
    for name, true_effect, value in (("length", 90, peer_estimates[3]), ("position", 60, peer_estimates[4])):
        assert ranking.effects[name]["points"] == pytest.approx(POINTS_PER_LOGIT * value)
        assert ranking.effects[name]["low"] < true_effect < ranking.effects[name]["high"]


def test_confounded_control_is_rejected_and_separating_control_is_finite():
    with pytest.raises(et.InputError, match="both orders"):
        et.rank(make_votes("A", "B", 6, 4), control="position")
    ranking = et.rank(make_votes("A", "B", 20, 0) + make_votes("B", "A", 20, 0), control="position")
    assert ranking.table["rating"].to_list() == pytest.approx([1000, 1000])
    assert 400 < ranking.effects["position"]["points"] < 1500
    assert "a control predicts" in ranking.notes[0]


def test_intervals_approximate_exact_jackknife(monkeypatch):
    log = simulate(make_evenly_spaced_ratings(6), 6000, prompts=12, prompt_effect=120)
    jackknife_logs = [log.filter(pl.col("prompt_id") != prompt) for prompt in log["prompt_id"].unique()]
    refits = np.array([[rating for _, rating in sorted(compute_ratings(item).items())] for item in jackknife_logs])
    expected = 2 * stats.t.ppf(0.975, 11) * np.sqrt(11 * refits.var(axis=0))
    dense = compute_interval_widths(log)
    assert dense == pytest.approx(expected, rel=0.05)
    assert compute_interval_widths(log, bootstrap=400) == pytest.approx(expected, rel=0.15)
    monkeypatch.setattr(uncertainty, "_MAX_DENSE_ELEMENTS", 0)
    assert compute_interval_widths(log) == pytest.approx(dense)


def test_duplicate_votes_within_prompt_do_not_narrow_intervals():
    log = simulate(make_evenly_spaced_ratings(4), 800, prompts=40, prompt_effect=150)
    repeated = pl.concat([log] * 20)
    assert compute_interval_widths(repeated) == pytest.approx(compute_interval_widths(log), rel=0.01)
    assert (compute_interval_widths(repeated.drop("prompt_id")) < compute_interval_widths(log) / 3).all()
    assert compute_interval_widths(log.drop("prompt_id"), bootstrap=400) == pytest.approx(
        compute_interval_widths(log.drop("prompt_id")), rel=0.15
    )


def test_single_prompt_has_no_interval_and_all_ties_have_wide_interval():
    ranking = et.rank(make_votes("A", "B", 70, 30, prompt_id="only"))
    assert ranking.table["low", "high", "best_rank", "worst_rank"].rows() == [(None, None, 1, 2)] * 2
    assert "one prompt" in ranking.notes[0]
    assert compute_interval_widths(make_votes("A", "B", 0, 0, ties=3)).min() > 200


def test_weight_is_relative_unless_counts_is_set():
    def make_weighted_votes(scale):
        return make_votes("A", "B", 1, 0, weight=75 * scale) + make_votes("A", "B", 0, 1, weight=25 * scale)

    unweighted = make_votes("A", "B", 75, 25)
    assert compute_ratings(make_weighted_votes(1)) == pytest.approx(compute_ratings(unweighted))
    assert compute_interval_widths(make_weighted_votes(1)) == pytest.approx(
        compute_interval_widths(make_weighted_votes(1e-6))
    )
    assert (compute_interval_widths(make_weighted_votes(1)) > 5 * compute_interval_widths(unweighted)).all()
    assert et.rank(make_weighted_votes(1), counts=True).report["models"] == et.rank(unweighted).report["models"]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_uses_ties_and_weights(method):
    lead = make_votes("A", "B", 6, 2)
    assert (
        1000
        < compute_ratings(lead + make_votes("A", "B", 0, 0, ties=30), method)["A"]
        < compute_ratings(lead, method)["A"]
    )
    mixed = (make_votes("A", "B", 1, 0, weight=1) + make_votes("A", "B", 0, 1, weight=4)) * 30
    assert compute_ratings(mixed, method)["B"] > 1020


def test_skill_approximates_bradley_terry_and_elo_sorts_by_time():
    log = simulate(make_evenly_spaced_ratings(4), 1200, ties=0.2)
    assert compute_ratings(log, "skill") == pytest.approx(compute_ratings(log), abs=10)
    assert (
        compute_ratings(log.reverse(), "elo")
        == compute_ratings(log, "elo")
        != compute_ratings(log.reverse().drop("time"), "elo")
    )
    slow, static = (et.rank(log, *method, k=0.1).table.sort("model") for method in (["elo"], []))
    assert ((slow["low"] <= static["low"]) & (static["high"] <= slow["high"])).all()


def test_prior_applies_only_to_group_with_undefeated_model():
    ranking = et.rank(make_votes("A", "B", 10, 0) + make_votes("B", "C", 5, 5) + make_votes("X", "Y", 75, 25))
    assert list(map(sorted, ranking.groups)) == [["A", "B", "C"], ["X", "Y"]]
    assert ranking.table.filter(group=2)["rating"].to_list() == pytest.approx([1095.424, 904.576], abs=1e-3)
    assert 1200 < ranking.table["rating"][0] < ranking.table["high"][0] < 2000
    assert "never met" in ranking.notes[0] and "A never lost" in ranking.notes[1] and ranking.report["prior"] == 400
    assert ranking.win_probabilities.filter(model="A")["X"].item() is None
    assert ranking.win_probability("X", "Y") == pytest.approx(0.75)
    with pytest.raises(et.InputError, match="no chain of votes"):
        ranking.win_probability("A", "X")
    assert et.rank(make_votes("A", "B", 10, 0, ties=1)).report["prior"] is None


def test_fit_converges_on_long_chain_of_extreme_win_rates():
    log = [row for i in range(40) for row in make_votes(f"m{i:02}", f"m{i + 1:02}", 99, 1)] + make_votes(
        "m00", "m40", 1, 0
    )
    assert -np.diff(et.rank(log).table["rating"]) == pytest.approx(400 * np.log10(99))


def test_segments_are_read_from_log_or_cases():
    log = make_votes("A", "B", 30, 10, prompt_id="1") + make_votes("A", "B", 10, 30, prompt_id="2")
    ranking = et.rank(log, cases=[{"id": "1", "capability": "code"}, {"id": "2", "capability": "prose"}])
    assert {name: item.table["model"][0] for name, item in ranking.segments.items()} == {"code": "A", "prose": "B"}
    assert list(et.rank(log, by="Prompt ID").segments) == ["1", "2"]
    with pytest.raises(et.InputError, match='row 41: prompt_id "2" is not among the cases'):
        et.rank(log, cases=[{"id": "1"}])


MATCH = st.tuples(st.permutations("ABCDE"), st.sampled_from(["model_a", "model_b", "tie"]), st.sampled_from("123"))


@given(st.lists(MATCH, min_size=1, max_size=25), st.sampled_from(METHODS), st.booleans())
def test_report_is_valid_and_independent_of_row_order(matches, method, prompts):
    rows = [
        {
            "model_a": model[0],
            "model_b": model[1],
            "winner": winner,
            "time": time,
            "prompt_id": prompt if prompts else None,
        }
        for time, (model, winner, prompt) in enumerate(matches)
    ]
    ranking = et.rank(rows, method, by="prompt_id")
    assert ranking.report == et.rank(rows[::-1], method, by="prompt_id").report
    for row in ranking.report["models"]:
        assert row["best_rank"] <= row["rank"] <= row["worst_rank"]
        assert row["low"] is None or row["low"] < row["rating"] < row["high"]
    decision = ranking.decide(rows[0]["model_a"])
    assert json.dumps([ranking.report, ranking.checks.report, decision.report], allow_nan=False)
    assert all(item._repr_html_() for item in (ranking, ranking.checks, decision))


def test_skill_is_unbiased_on_table_sorted_by_winner():
    log = make_votes("A", "B", 75, 25)
    assert (
        compute_ratings(log, "skill")
        == compute_ratings(log[::-1], "skill")
        == pytest.approx(compute_ratings(log), abs=25)
    )
    assert compute_ratings(make_votes("A", "B", 75, 25, time="2026-03-14"), "skill") == compute_ratings(log, "skill")


def test_large_elo_weight_approximates_repeated_votes():
    even = make_votes("A", "B", 1, 1, weight=1e-9) * 500
    heavy, repeated = (
        compute_ratings(even + make_votes("A", "B", 1, 0, weight=1), "elo"),
        compute_ratings(make_votes("A", "B", 1001, 0), "elo"),
    )
    assert heavy == pytest.approx(repeated, abs=20)


def test_control_core_and_by_accept_scalar_or_none():
    log = make_votes("A", "B", 30, 10, tier=1) + make_votes("A", "B", 10, 30, tier=2)
    assert et.rank(log, by="tier", control=None).decide("B", core=1).table["segment"].to_list() == [None, "1"]
    with pytest.raises(et.InputError, match="by must be one column name"):
        et.rank(log, by=["tier"])
