import math

import polars as pl
import pytest

import evaltools as et
from evaltools.ranking import simulate
from tests.ranking.logs import make_evenly_spaced_ratings, make_votes


def test_unbiased_transitive_votes_are_not_flagged():
    checks = et.rank(simulate(make_evenly_spaced_ratings(5), 3000, prompts=60, ties=0.2)).checks
    assert checks.held_out["log_loss"]["high"] < math.log(2) and checks.held_out["accuracy"]["low"] > 0.6
    assert not checks.stability["models"]["moved"].any() and checks.cycles["clear"] == 0
    assert not checks.position["flagged"] and not checks.length["flagged"] and checks.prompts["prompts"].is_empty()
    assert " look " not in repr(checks)


def test_held_out_metrics_match_known_values_without_leakage():
    diagnostic = et.rank(make_votes("A", "B", 750, 250)).checks.held_out
    assert diagnostic["accuracy"]["value"] == pytest.approx(0.75)
    assert diagnostic["log_loss"]["value"] == pytest.approx(0.5623, abs=0.005)
    opposed = make_votes("A", "B", 50, 0, prompt_id="1") + make_votes("A", "B", 0, 50, prompt_id="2")
    assert et.rank(opposed).checks.held_out["accuracy"]["value"] == 0


def test_stability_flags_changed_model_and_ignores_new_model():
    def find_changed_models(later_ratings):
        later_votes = simulate(later_ratings, 3000, seed=1).with_columns(pl.col("time") + 3000)
        table = et.rank(pl.concat([simulate(make_evenly_spaced_ratings(8), 3000), later_votes])).checks.stability[
            "models"
        ]
        return table.filter("moved")["model"].to_list()

    assert find_changed_models(make_evenly_spaced_ratings(8) | {"m3": 1120})[0] == "m3"
    assert find_changed_models(make_evenly_spaced_ratings(8) | {"new": 1500}) == []


def test_cycle_is_clear_only_if_significant():
    def find_cycles(wins, losses):
        return et.rank([row for a, b in ("AB", "BC", "CA") for row in make_votes(a, b, wins, losses)]).checks.cycles

    assert find_cycles(40, 10)["cycles"]["first", "second", "third"].rows() == [("A", "B", "C")]
    assert [find_cycles(6, 4)[key] for key in ("triples", "cyclic", "clear")] == [1, 1, 0]


def test_position_bias_uses_shown_first():
    log = simulate(make_evenly_spaced_ratings(4), 2000, position=80)
    diagnostic = et.rank(log).checks.position
    assert diagnostic["flagged"] and diagnostic["low"] < 80 < diagnostic["high"]
    mirrored = et.rank(log.with_columns(shown_first="model_b")).checks.position
    assert mirrored["points"] == pytest.approx(-diagnostic["points"])
    assert "both orders" in et.rank(log.with_columns(shown_first=pl.lit("both"))).checks.position["skipped"]


def test_gpt35_has_position_bias_on_llmfao(public_data):
    assert et.rank(public_data / "llmfao/gpt3-crowd-comparisons.csv").checks.position["low"] > 100


def test_uninformative_prompts_are_listed():
    log = [row for prompt in range(20) for row in make_votes("A", "B", 90, 10, prompt_id=f"good{prompt}")]
    for prompt, results in {"tied": (0, 0, 30), "coin": (50, 50), "odd": (10, 90)}.items():
        log += make_votes("A", "B", *results, prompt_id=prompt)
    diagnostic = et.rank(log).checks.prompts["prompts"]
    assert dict(diagnostic["prompt_id", "why"].rows()) == {"tied": "ties", "coin": "chance", "odd": "reversed"}


@pytest.mark.parametrize("saved", [False, True])
def test_forfeits_count_as_losses_and_are_excluded_from_bias(saved, tmp_path):
    played = simulate(make_evenly_spaced_ratings(2, 0), 1000, prompts=1000).with_columns(forfeit=False)
    forfeited = played.head(200).with_columns(forfeit=True, winner=pl.lit("model_a"), length_b=pl.lit(0, pl.Int64))
    log = pl.concat([played, forfeited])
    log.write_csv(tmp_path / "votes.csv")
    source = tmp_path / "votes.csv" if saved else log
    ranking, without_forfeits = (
        et.rank(source, control=["length", "position"]),
        et.rank(played, control=["length", "position"]),
    )
    assert ranking.table["n"].to_list() == [1200, 1200]
    for name in ("length", "position"):
        assert ranking.checks.report[name] == without_forfeits.checks.report[name]
        assert ranking.effects[name]["points"] == pytest.approx(without_forfeits.effects[name]["points"], abs=2)


def test_position_bias_is_detected_in_matches_judged_in_both_orders():
    def make_match(winner, a_first, b_first):
        orders = {"shown_first": "both", "winner_a_first": a_first, "winner_b_first": b_first}
        return [{"model_a": "A", "model_b": "B", "winner": winner, **orders}]

    consistent = make_match("model_a", "model_a", "model_a") + make_match("model_b", "model_b", "model_b")
    checks = et.rank((consistent + 2 * make_match("tie", "model_a", "model_b")) * 25).checks
    assert checks.position["win_rate"] == pytest.approx(0.75) and checks.position["flagged"]
    assert "control=" not in repr(checks)
    assert not et.rank(consistent * 25).checks.position["flagged"]
