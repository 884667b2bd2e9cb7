"""Ratings of one set of votes by one method, with intervals and rank ranges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval

from evaltools.config import NonNegativeInt, validate_field_types
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.ranking import online
from evaltools.ranking.bradley_terry import BradleyTerryFit, fit_bradley_terry
from evaltools.ranking.match_log import MatchLog
from evaltools.ranking.uncertainty import StandardErrors, Uncertainty, estimate_uncertainty
from evaltools.ranking.votes import MEAN_RATING, POINTS_PER_LOGIT, Votes, compute_win_probability
from evaltools.stats.intervals import compute_tail_probability
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.validation import FloatArray

RatingMethod = Literal["bradley_terry", "elo", "skill"]
CONTROLS = ("length", "position")
_MIN_BOOTSTRAP_ROUNDS = 100


@dataclass(frozen=True)
class RatingSettings:
    method: RatingMethod = "bradley_terry"
    control: Sequence[str] = ()
    k: Annotated[float, Interval(gt=0, lt=POINTS_PER_LOGIT)] = 4.0
    level: Annotated[float, Interval(gt=0, lt=1)] = 0.95
    bootstrap: int = 0
    seed: NonNegativeInt = 0
    counts: bool = False

    def __post_init__(self) -> None:
        validate_field_types(self, "rank")
        if unknown_controls := set(self.control) - set(CONTROLS):
            raise make_unknown_name_error("control", min(unknown_controls), CONTROLS)
        if self.method != "bradley_terry" and (self.control or self.counts):
            option = "control" if self.control else "counts"
            raise InputError(f'rank: method "{self.method}" does not support {option}; use "bradley_terry"')
        if self.bootstrap and self.bootstrap < _MIN_BOOTSTRAP_ROUNDS:
            raise InputError(f"rank: bootstrap must be 0 or at least {_MIN_BOOTSTRAP_ROUNDS}, got {self.bootstrap}")

    @property
    def tail_probability(self) -> float:
        return compute_tail_probability(self.level)

    @property
    def bradley_terry_settings(self) -> "RatingSettings":
        """These settings with the method Bradley–Terry, which every test of a difference uses."""
        return replace(self, method="bradley_terry")


class RatingDifference(NamedTuple):
    logits: float
    errors: StandardErrors


class _RatingEstimates(NamedTuple):
    strengths: FloatArray
    update_noise: FloatArray


@dataclass(frozen=True, eq=False)
class Ratings:
    """Arrays are in logits; `table` and `effects` are in rating points."""

    match_log: MatchLog
    settings: RatingSettings

    @cached_property
    def votes(self) -> Votes:
        return self.match_log.add_control_features(self.settings.control)

    @cached_property
    def fit(self) -> BradleyTerryFit:
        return fit_bradley_terry(self.votes)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return estimate_uncertainty(self.votes, self.fit, self.settings.bootstrap, self.settings.seed)

    @cached_property
    def _estimates(self) -> _RatingEstimates:
        if self.settings.method == "bradley_terry":
            return _RatingEstimates(self.fit.strengths, np.zeros(self.votes.model_count))
        if self.settings.method == "elo":
            strengths, noise = online.compute_elo_ratings(self.match_log.sort_by_time().votes, self.settings.k)
        else:
            # Skill is constant, so row order carries no information; a table sorted by winner would bias it.
            strengths, noise = online.compute_skill_ratings(self.match_log.interleave_votes().sort_by_time().votes)
        size = self.votes.model_count
        return _RatingEstimates(strengths - self.fit.group_mean_matrix[:size, :size] @ strengths, noise)

    @property
    def strengths(self) -> FloatArray:
        return self._estimates.strengths

    @cached_property
    def order(self) -> list[int]:
        """The model indices by group, then by descending rating, then by name."""
        return [int(model) for model in np.lexsort((-self.strengths.round(9), self.fit.groups))]

    @cached_property
    def table(self) -> pl.DataFrame:
        """The leaderboard. Elo and skill lag the votes, so their intervals and rank ranges cover Bradley–Terry's."""
        (strengths, noise), tail = self._estimates, self.settings.tail_probability
        half_width = self._rating_errors.compute_half_width(tail)
        noise_half_width = compute_critical_value(tail) * noise
        low = np.minimum(self.fit.strengths - half_width, strengths - noise_half_width)
        high = np.maximum(self.fit.strengths + half_width, strengths + noise_half_width)
        ranks = 1 + ((strengths[:, None] < strengths - 1e-9) & self.fit.connected_mask).sum(axis=1)
        best_ranks, worst_ranks = self._compute_rank_ranges()
        table = pl.DataFrame(
            {
                "model": pl.Series(self.votes.models, dtype=pl.String),
                "rating": convert_logits_to_points(strengths, MEAN_RATING),
                "low": convert_logits_to_points(low, MEAN_RATING),
                "high": convert_logits_to_points(high, MEAN_RATING),
                "n": self.votes.aggregated.sum_by_model(self.votes.aggregated.count).astype(np.int64),
                "rank": ranks,
                "best_rank": np.minimum(best_ranks, ranks),
                "worst_rank": np.maximum(worst_ranks, ranks),
                "group": self.fit.groups + 1,
            }
        )
        if self.settings.method == "skill":
            table = table.with_columns(sigma=convert_logits_to_points(noise))
        return table[self.order]

    @property
    def _rating_errors(self) -> StandardErrors:
        """Standard errors of at least half the group's mean error, since a rating is relative to the group mean.

        A scheduler stops sampling models whose estimate is low by chance. That biases the mean by more than the
        narrow intervals of the leaders allow. Differences between models do not depend on the mean.
        """
        size = self.votes.model_count
        errors = self.uncertainty.compute_standard_errors()[:size]
        mean_errors = self.fit.group_mean_matrix[:size, :size] @ errors.independent
        return replace(errors, independent=np.maximum(errors.independent, mean_errors / 2))

    def _compute_rank_ranges(self) -> tuple[Any, Any]:
        """Count the significantly better and worse models, with a Bonferroni correction over each one's opponents."""
        connected, difference = self.fit.connected_mask, self.fit.strengths[:, None] - self.fit.strengths
        group_sizes = connected.sum(axis=1)
        p_values = self.uncertainty.compute_difference_errors().compute_p_value(difference)
        if self.fit.prior_precision.any():
            # An undefeated model's error grows with its rating, so head-to-head votes count too (Hoeffding's bound).
            p_values = np.minimum(
                p_values, np.exp(-(np.maximum(self.votes.compute_lead_z_scores() * np.sign(difference), 0) ** 2) / 2)
            )
        is_significant = connected & (p_values < (self.settings.tail_probability / (group_sizes - 1))[:, None])
        return 1 + (is_significant & (difference < 0)).sum(axis=1), group_sizes - (
            is_significant & (difference > 0)
        ).sum(axis=1)

    @cached_property
    def win_probabilities(self) -> FloatArray:
        return np.where(
            self.fit.connected_mask, compute_win_probability(self.strengths[:, None] - self.strengths), np.nan
        )

    def estimate_difference(self, first: str, second: str) -> RatingDifference | None:
        """Return the Bradley–Terry lead of `first` over `second`, or None if they are not connected."""
        if not {first, second} <= set(self.votes.models):
            return None
        i, j = self.votes.models.index(first), self.votes.models.index(second)
        if not self.fit.connected_mask[i, j]:
            return None
        errors = self.uncertainty.compute_difference_errors()[i, j]
        return RatingDifference(float(self.fit.coefficients[i] - self.fit.coefficients[j]), errors)

    @cached_property
    def effects(self) -> dict[str, dict[str, float | None]]:
        """The points gained by being shown first (`position`), and by an output twice as long (`length`)."""
        if not self.settings.control:
            return {}
        half_widths = self.uncertainty.compute_standard_errors().compute_half_width(self.settings.tail_probability)
        effects = {}
        for index, name in enumerate(self.settings.control, self.votes.model_count):
            logits = self.fit.coefficients[index] + np.array([0, -half_widths[index], half_widths[index]])
            effects[name] = dict(zip(("points", "low", "high"), convert_logits_to_points(logits), strict=True))
        return effects


def convert_logits_to_points(logits: FloatArray, center: float = 0) -> pl.Series:
    """Convert `logits` to rating points around `center`. Non-finite values become null."""
    return pl.Series(np.where(np.isfinite(logits), center + POINTS_PER_LOGIT * logits, np.nan), nan_to_null=True)


def round_report_floats(value: Any) -> Any:
    """Round floats recursively to 6 decimals, so that a report does not depend on the order of summation."""
    if isinstance(value, pl.DataFrame):
        return round_report_floats(value.to_dicts())
    if isinstance(value, dict):
        return {key: round_report_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [round_report_floats(item) for item in value]
    if isinstance(value, float):
        return round(float(value), 6) + 0.0 if math.isfinite(value) else None
    return value
