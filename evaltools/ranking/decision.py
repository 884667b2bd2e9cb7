"""The decision whether a challenger should replace the incumbent."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval

from evaltools.config import NonNegativeFloat, PositiveFloat, validate_field_types
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.ranking.bradley_terry import ConfoundedControlError
from evaltools.ranking.ratings import RatingDifference, Ratings, round_report_floats
from evaltools.ranking.uncertainty import StandardErrors, compute_tie_variance_factor
from evaltools.ranking.votes import compute_win_probability
from evaltools.stats.numerics import compute_critical_value
from evaltools.text.figures import format_count, percent, span

Verdict = Literal["swap", "keep", "inconclusive"]
ALPHA = 0.05
_POWER = 0.8
_MAX_VOTES_NEEDED = 100_000
_SCHEMA = pl.Schema(
    {"segment": pl.String, "verdict": pl.String, "met": pl.Int64, "direct": pl.Boolean}
    | dict.fromkeys(("probability", "low", "high"), pl.Float64)
    | {"votes_needed": pl.Int64}
)


@dataclass(frozen=True)
class SwapRule:
    threshold: Annotated[float, Interval(gt=0, lt=1)]
    cost_ratio: PositiveFloat
    per_doubling: NonNegativeFloat
    candidates: int
    """The number of models from which the challenger was selected, using these same votes."""

    def __post_init__(self) -> None:
        validate_field_types(self, "decide")
        if self.cost_adjusted_threshold >= 1:
            raise InputError(
                f"decide: cost_ratio={self.cost_ratio} raises threshold to {self.cost_adjusted_threshold:.0%}, which "
                "no model can exceed; lower per_doubling, or keep the incumbent"
            )

    @property
    def cost_adjusted_threshold(self) -> float:
        """The threshold at `cost_ratio`. A ratio below 1 does not lower it."""
        return self.threshold + self.per_doubling * max(0, math.log2(self.cost_ratio))


@dataclass(frozen=True, repr=False, eq=False)
class SwapDecision(DisplayMixin):
    """The result of `Ranking.decide`. It is truthy only if the verdict is ``"swap"``.

    Attributes
    ----------
    incumbent, challenger : str
        The two models.
    rule : SwapRule
        The threshold and cost settings.
    table : polars.DataFrame
        The challenger's win probability, interval and verdict: first overall (``segment`` is null), then for each
        core segment.
    """

    incumbent: str
    challenger: str
    rule: SwapRule
    table: pl.DataFrame

    view: ClassVar[str] = "ranking.render_swap_decision"

    @property
    def verdict(self) -> Verdict:
        """``"keep"`` if any row says so, else ``"inconclusive"`` if any row does, else ``"swap"``."""
        verdicts = self.table["verdict"]
        return "keep" if "keep" in verdicts else "inconclusive" if "inconclusive" in verdicts else "swap"

    def __bool__(self) -> bool:
        return self.verdict == "swap"

    @property
    def votes_needed(self) -> int | None:
        """The approximate number of further head-to-head votes for a verdict; None if decided or over 100,000."""
        undecided = self.table.filter(pl.col("verdict") == "inconclusive")
        if self.verdict != "inconclusive" or undecided["votes_needed"].has_nulls():
            return None
        # A segment's votes also count toward the overall estimate.
        return int(max(undecided.group_by(pl.col("segment").is_null()).agg(pl.sum("votes_needed"))["votes_needed"]))

    @property
    def reasons(self) -> list[str]:
        """One sentence for each row of `table` that determines the verdict."""
        return [self._format_reason(row) for row in self.table.filter(pl.col("verdict") == self.verdict).to_dicts()]

    def _format_reason(self, row: dict[str, Any]) -> str:
        scope = "Overall" if row["segment"] is None else f"On {row['segment']}"
        threshold = percent(self.rule.cost_adjusted_threshold)
        votes_needed = row["votes_needed"]
        hint = (
            f"about {format_count(votes_needed, 'more vote')} between them would give a verdict"
            if votes_needed
            else "it is too close to call"
        )
        if row["probability"] is None:
            return f"{scope}, no votes show how {self.challenger} does against {self.incumbent}; {hint}."
        conclusion = {"swap": f"which clears {threshold}", "keep": f"short of {threshold}"}.get(row["verdict"])
        qualifier = " when they meet, which contradicts their ratings" if row["direct"] else ""
        return (
            f"{scope}, {self.challenger} beats {self.incumbent} {percent(row['probability'])} of the time{qualifier} "
            f"({span(row['low'], row['high'])}), {conclusion or f'which may be either side of {threshold}; {hint}'}."
        )

    @cached_property
    def report(self) -> dict[str, Any]:
        """The decision as a JSON-serializable dict."""
        summary = {"verdict": self.verdict, "incumbent": self.incumbent, "challenger": self.challenger}
        metrics = {"bar": self.rule.cost_adjusted_threshold, "votes_needed": self.votes_needed, "segments": self.table}
        return dict(round_report_floats(summary | asdict(self.rule) | metrics | {"reasons": self.reasons}))


class _PairEstimate(NamedTuple):
    vote_count: int
    is_head_to_head: bool
    difference: RatingDifference | None


def decide_swap(
    overall: Ratings, segments: Mapping[str, Ratings], incumbent: str, challenger: str, rule: SwapRule
) -> SwapDecision:
    """Test each segment. `swap` needs all, so they use the full alpha; `keep` needs one, so they split it."""
    ratings_by_segment: list[tuple[str | None, Ratings]] = [(None, overall), *segments.items()]
    swap_alpha, keep_alpha = ALPHA / rule.candidates, ALPHA / len(ratings_by_segment)
    threshold = math.log(rule.cost_adjusted_threshold / (1 - rule.cost_adjusted_threshold))
    aggregated = overall.votes.aggregated
    tie_factor = compute_tie_variance_factor(aggregated, np.full(len(aggregated), 0.25))
    rows, overall_logits = [], 0.0
    for name, ratings in ratings_by_segment:
        vote_count, is_head_to_head, difference = _estimate_pair(ratings, challenger, incumbent)
        row: dict[str, Any] = {"segment": name, "verdict": "inconclusive", "met": vote_count, "direct": is_head_to_head}
        logits, errors = difference or (overall_logits, None)
        if name is None:
            overall_logits = logits
        if errors is not None:
            low = logits - float(errors.compute_half_width(swap_alpha))
            high = logits + float(errors.compute_half_width(keep_alpha))
            estimates = {"probability": logits, "low": low, "high": high}
            row |= {key: float(compute_win_probability(value)) for key, value in estimates.items()}
            row["verdict"] = "swap" if low > threshold else "keep" if high < threshold else "inconclusive"
        if row["verdict"] == "inconclusive":
            alpha = swap_alpha if logits > threshold else keep_alpha
            row["votes_needed"] = _estimate_votes_needed(logits, errors, threshold, alpha, tie_factor)
        rows.append(row)
    return SwapDecision(incumbent, challenger, rule, pl.DataFrame(rows, schema=_SCHEMA))


def _estimate_pair(ratings: Ratings, first: str, second: str) -> _PairEstimate:
    """Estimate the lead of `first` from the ratings, or from the head-to-head votes if they differ significantly.

    The ratings use every vote, but in a preference cycle they can be wrong about one pair.
    """
    votes = ratings.match_log.votes
    is_in_pair = np.isin(votes.models, [first, second])
    is_head_to_head = is_in_pair[votes.a] & is_in_pair[votes.b]
    vote_count, pooled = int(votes.count @ is_head_to_head), _try_estimate_difference(ratings, first, second)
    if vote_count and pooled:
        pair_ratings = Ratings(ratings.match_log.select_rows(is_head_to_head), ratings.settings.bradley_terry_settings)
        direct = _try_estimate_difference(pair_ratings, first, second)
        if direct and (pooled.errors + direct.errors).compute_p_value(pooled.logits - direct.logits) < ALPHA / 2:
            return _PairEstimate(vote_count, True, direct)
    return _PairEstimate(vote_count, False, pooled)


def _try_estimate_difference(ratings: Ratings, first: str, second: str) -> RatingDifference | None:
    try:
        return ratings.estimate_difference(first, second)
    except ConfoundedControlError:
        return None


def _estimate_votes_needed(
    logits: float, errors: StandardErrors | None, threshold: float, alpha: float, tie_factor: float
) -> int | None:
    """Return the head-to-head votes, each on a new prompt, for 80% power if the true difference is `logits`."""
    z_alpha = compute_critical_value(alpha)
    required_information = ((z_alpha + compute_critical_value(1 - _POWER)) / max(abs(logits - threshold), 1e-9)) ** 2
    current_information = 0 if errors is None else (z_alpha / float(errors.compute_half_width(alpha))) ** 2
    information_per_vote = float(compute_win_probability(logits) * compute_win_probability(-logits)) / tie_factor
    vote_count = max((required_information - current_information) / max(information_per_vote, 1e-9), 10)
    return None if vote_count > _MAX_VOTES_NEEDED else math.ceil(vote_count / 10) * 10
