"""Calibrating a pairwise judge against votes: agreement, and position, length and self-preference bias."""

import os
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools import stats
from evaltools.calibration.judge_metrics import estimate_event_rate, is_same_model_family, summarize_bias
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, format_alternatives, format_truncated_list
from evaltools.judges.arena import MATCH_SCHEMA, Arena
from evaltools.judges.sampling import get_cluster_keys
from evaltools.tables import Source, parsers

_SCORE_BY_WINNER = {"model_a": 1.0, "tie": 0.5, "model_b": 0.0}
"""The score of `model_a` for each value of `winner`."""
_MATCH_KEYS = ["prompt_id", "model_a", "model_b"]


def _estimate_bias(rows: pl.DataFrame, expected: pl.Expr, observed: pl.Expr) -> dict[str, Any] | None:
    """Estimate the mean of the judge's `observed` score for one side minus the `expected` score, over clusters."""
    scores = rows.select("prompt_id", "cluster", expected=expected, observed=observed).drop_nulls()
    expected_scores, observed_scores, clusters = (
        scores[name].to_numpy() for name in ("expected", "observed", "cluster")
    )
    mean = stats.mean_interval(observed_scores - expected_scores, clusters)
    # Student's interval has zero width if all differences are equal, so it is widened to cover the score interval.
    spans_prompts = scores["cluster"].n_unique() < scores["prompt_id"].n_unique()
    paired = stats.paired_rates(expected_scores, observed_scores, clusters if spans_prompts else None)
    if mean.low is None or mean.high is None or paired.low is None or paired.high is None:
        return None
    low, high = max(min(mean.low, paired.low), -1.0), min(max(mean.high, paired.high), 1.0)
    summary = summarize_bias(stats.Estimate(paired.delta, low, high), scores.height)
    return summary and summary | {"share": scores["observed"].mean(), "expected": scores["expected"].mean()}


def _select_side_score(is_side_a: pl.Expr, column: str) -> pl.Expr:
    return pl.when(is_side_a).then(pl.col(column)).otherwise(1 - pl.col(column))


@dataclass(frozen=True, repr=False, eq=False)
class PairwiseJudgeCalibration(DisplayMixin):
    """The result of `calibrate_judge` for a pairwise judge.

    A bias is the judge's win rate for one side minus the voters' win rate for that side. A tie counts as half a win.

    Attributes
    ----------
    matches : polars.DataFrame
        The score of ``model_a`` from the judge (``judged``; by presentation order, ``straight`` and ``swapped``) and
        from the votes (the mean ``voted`` and the majority ``verdict``).
    same_family_models : collection of str
        The models for which self-preference is measured.
    """

    matches: pl.DataFrame
    same_family_models: Collection[str]

    view: ClassVar[str] = "judges.render_pairwise_calibration"

    @cached_property
    def report(self) -> dict[str, Any]:
        """Agreement, kappa, consistency across orders and the three biases, as a JSON-serializable dict."""
        rows = self.matches
        voted = rows.drop_nulls("voted")
        agreement = stats.agreement(
            voted["verdict"].to_list(),
            voted["judged"].to_list(),
            list(_SCORE_BY_WINNER.values()),
            clusters=voted["cluster"].to_list(),
        )
        is_a_longer = pl.col("length_a") > pl.col("length_b")
        family_models = [
            model
            for model in {*rows["model_a"], *rows["model_b"]}
            if is_same_model_family(model, self.same_family_models)
        ]
        is_a_family, is_b_family = pl.col("model_a").is_in(family_models), pl.col("model_b").is_in(family_models)
        return {
            "matches": rows.height,
            "n": agreement.n,
            "agreement": asdict(agreement.rate),
            "kappa": asdict(agreement.kappa),
            "matrix": {
                vote: dict(zip(_SCORE_BY_WINNER, row, strict=True))
                for vote, row in zip(_SCORE_BY_WINNER, agreement.matrix, strict=True)
            },
            "orders": {
                name: estimate_event_rate(voted, pl.col(order) == pl.col("verdict"))
                for name, order in (("model_a", "straight"), ("model_b", "swapped"))
            },
            "consistency": estimate_event_rate(rows, pl.col("straight") == pl.col("swapped")),
            "position": self._estimate_position_bias(),
            "length": _estimate_bias(
                rows.filter(pl.col("length_a") != pl.col("length_b")),
                _select_side_score(is_a_longer, "voted"),
                _select_side_score(is_a_longer, "judged"),
            ),
            "self_preference": _estimate_bias(
                rows.filter(is_a_family != is_b_family),
                _select_side_score(is_a_family, "voted"),
                _select_side_score(is_a_family, "judged"),
            ),
        }

    def _estimate_position_bias(self) -> dict[str, Any] | None:
        """Over both orders the first position should score 0.5; in a single order, what the votes give it."""
        straight, swapped = pl.col("straight"), pl.col("swapped")
        voted_score = (
            _select_side_score(straight.is_not_null(), "voted") if self.matches["voted"].count() else pl.lit(0.5)
        )
        expected = pl.when(straight.is_not_null() & swapped.is_not_null()).then(0.5).otherwise(voted_score)
        return _estimate_bias(self.matches, expected, pl.mean_horizontal(straight, 1 - swapped))


def _parse_match_scores(records: pl.DataFrame, table_name: str) -> pl.DataFrame:
    if missing := [name for name in (*_MATCH_KEYS, "winner") if name not in records.columns]:
        raise InputError(
            f"the {table_name} have no {format_truncated_list(missing)}; pass match records, such as arena.matches"
        )
    records = records.with_columns(pl.col(*_MATCH_KEYS, "winner").cast(pl.String))
    is_valid = records["winner"].is_in(list(_SCORE_BY_WINNER)).fill_null(False)
    if (row := parsers.find_first_true(~is_valid)) is not None:
        raise InputError(
            f'{table_name} row {row + 1}: winner is "{records["winner"][row]}"; '
            f"use {format_alternatives(_SCORE_BY_WINNER)}"
        )
    return records.with_columns(score=pl.col("winner").replace_strict(_SCORE_BY_WINNER, return_dtype=pl.Float64))


def _aggregate_votes(records: pl.DataFrame) -> pl.DataFrame:
    """Return each match's mean score and majority `verdict` (a tie if there is none), for both orders of the models."""
    votes = _parse_match_scores(records, "votes").select(*_MATCH_KEYS, "score")
    mirrored = votes.select("prompt_id", model_a="model_b", model_b="model_a", score=1 - pl.col("score"))
    modes = pl.col("score").mode()
    verdict = pl.when(modes.len() == 1).then(modes.first()).otherwise(0.5)
    return pl.concat([votes, mirrored]).group_by(_MATCH_KEYS).agg(voted=pl.col("score").mean(), verdict=verdict)


def _get_score_by_order(first: str, column: str) -> pl.Expr:
    """Return the score of `model_a` when the side `first` was shown first."""
    per_order_score = (
        pl.col(column).cast(pl.String).replace_strict(_SCORE_BY_WINNER, default=None, return_dtype=pl.Float64)
    )
    return pl.when(pl.col("shown_first") == first).then("score").otherwise(per_order_score)


def calibrate_pairwise_judge(
    judged: Arena | pl.DataFrame, votes: Source | None, same_family_models: Collection[str] | None
) -> PairwiseJudgeCalibration:
    if isinstance(judged, Arena):
        votes = judged.votes(votes) if isinstance(votes, str | os.PathLike) else votes
        same_family_models = judged.judge.models if same_family_models is None and judged.judge else same_family_models
        judged = judged.matches
    if not isinstance(votes, pl.DataFrame | None):
        raise InputError("labels for a pairwise judge must be match records, such as arena.votes(path)")
    rows = _parse_match_scores(judged, "matches")
    optional_columns = (
        "shown_first",
        "winner_a_first",
        "winner_b_first",
        "forfeit",
        "judge_version",
        "length_a",
        "length_b",
    )
    rows = rows.with_columns(
        pl.lit(None, MATCH_SCHEMA[name]).alias(name) for name in optional_columns if name not in rows
    )
    if rows["judge_version"].n_unique() > 1:
        raise InputError("the matches come from several judges; filter them to one judge_version")
    rows = rows.filter(pl.col("forfeit").ne_missing(True))
    if rows.is_empty():
        raise InputError("judged has no match with a verdict; call arena.play first")
    prompts = rows.select(pl.col("^cluster$").cast(pl.String), id="prompt_id")
    rows = rows.select(
        *_MATCH_KEYS,
        get_cluster_keys(rows["prompt_id"], [prompts]),
        "length_a",
        "length_b",
        judged="score",
        straight=_get_score_by_order("model_a", "winner_a_first"),
        swapped=_get_score_by_order("model_b", "winner_b_first"),
    )
    voted = _aggregate_votes(judged.clear() if votes is None else votes)
    return PairwiseJudgeCalibration(
        rows.join(voted, on=_MATCH_KEYS, how="left", maintain_order="left"), same_family_models or ()
    )
