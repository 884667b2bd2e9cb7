"""`calibrate`: choosing a scorer's threshold on labeled pairs, and evaluating it on held-out pairs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.calibration.labeled_pairs import read_labeled_pairs
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.scorers import Scorer
from evaltools.scorers.score import meets_threshold
from evaltools.scoring.aggregation import RateEstimate, estimate_rate
from evaltools.scoring.executor import score_rows
from evaltools.scoring.selection import ScorerLike, resolve_scorer
from evaltools.stats.validation import validate_fraction
from evaltools.tables import Source
from evaltools.tables.schema import ANSWERED_STATUSES
from evaltools.text.figures import format_count, percent

_SWEEP_POINT_COUNT = 120


@dataclass(frozen=True)
class ThresholdErrorRates:
    """The error rates at one threshold, each with a 95% interval over clusters.

    Attributes
    ----------
    false_pass : RateEstimate
        Incorrect outputs that pass, among the incorrect outputs.
    false_fail : RateEstimate
        Correct outputs that fail, among the correct outputs.
    overall : RateEstimate
        Errors of either type, among all outputs.
    """

    false_pass: RateEstimate
    false_fail: RateEstimate
    overall: RateEstimate


@dataclass(frozen=True, repr=False, eq=False)
class ThresholdCalibration(DisplayMixin):
    """The result of `calibrate`.

    Attributes
    ----------
    pairs : polars.DataFrame
        ``id, cluster, held_out, label, value``, with the texts. A pair on which the scorer raised has no value, and
        fails at every threshold.
    uncalibrated_scorer : Scorer
        The scorer without a threshold.
    labels_hash : str
        The hash of the labeled pairs, which `freeze` adds to the signature.
    false_pass, false_fail : float or None
        The maximum error rates.
    excluded_pair_count : int
        The number of pairs to which the scorer does not apply.
    """

    pairs: pl.DataFrame
    uncalibrated_scorer: Scorer
    labels_hash: str
    false_pass: float | None
    false_fail: float | None
    excluded_pair_count: int

    view: ClassVar[str] = "thresholds.render_threshold_calibration"

    def errors(self, threshold: float, held_out: bool | None = None) -> ThresholdErrorRates:
        """Return the error rates at a threshold.

        Parameters
        ----------
        threshold : float
            The minimum passing value.
        held_out : bool, optional
            True for the held-out pairs, False for the tuning pairs. By default all pairs.

        Returns
        -------
        ThresholdErrorRates
        """
        rows = slice(None) if held_out is None else self.pairs["held_out"].to_numpy() == held_out
        labels, clusters = self.pairs["label"].to_numpy()[rows], self._clusters[rows]
        is_error = meets_threshold(self._values[rows], threshold) != labels
        masks = (~labels, labels, slice(None))
        return ThresholdErrorRates(*(estimate_rate(is_error[mask], clusters[mask]) for mask in masks))

    def mistakes(self, threshold: float) -> pl.DataFrame:
        """Return the pairs that a threshold misclassifies.

        Parameters
        ----------
        threshold : float
            The minimum passing value.

        Returns
        -------
        polars.DataFrame
            Rows of `pairs`, farthest from `threshold` first.
        """
        misclassified = self.pairs.filter(meets_threshold(self._values, threshold) != self.pairs["label"].to_numpy())
        return misclassified.sort((pl.col("value") - threshold).abs(), descending=True, maintain_order=True)

    @cached_property
    def sweep(self) -> pl.DataFrame:
        """Both error rates on all pairs, with intervals, over the range of thresholds."""
        thresholds = _list_candidate_thresholds(self._values)
        rows = []
        for threshold in thresholds[
            np.unique(np.linspace(0, len(thresholds) - 1, _SWEEP_POINT_COUNT).round().astype(int))
        ]:
            row: dict[str, float | None] = {"threshold": float(threshold)}
            errors = self.errors(threshold)
            for name, estimate in (("false_pass", errors.false_pass), ("false_fail", errors.false_fail)):
                row |= {name: estimate.rate, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
            rows.append(row)
        return pl.DataFrame(rows)

    @cached_property
    def candidate(self) -> float:
        """The best threshold on the tuning pairs, whether or not it meets the limits."""
        is_tuning = ~self.pairs["held_out"].to_numpy()
        values, labels = self._values[is_tuning], self.pairs["label"].to_numpy()[is_tuning]
        thresholds = _list_candidate_thresholds(values)
        false_passes = (~labels).sum() - np.searchsorted(np.sort(values[~labels]), thresholds)
        false_fails = np.searchsorted(np.sort(values[labels]), thresholds)
        if self.false_pass is None:
            return float(thresholds[np.lexsort((false_passes, false_passes + false_fails))[0]])
        # The conformal correction (n + 1) bounds the expected rate on new pairs by `false_pass`.
        max_false_passes = max(0, math.floor(self.false_pass * ((~labels).sum() + 1) + 1e-9) - 1)
        return float(thresholds[np.lexsort((false_passes, false_fails, false_passes > max_false_passes))[0]])

    @cached_property
    def held_out(self) -> ThresholdErrorRates:
        """The error rates of `candidate` on the held-out pairs: the unbiased estimates to report."""
        return self.errors(self.candidate, held_out=True)

    @cached_property
    def objection(self) -> str | None:
        """The reason why `candidate` is rejected, or None if it is accepted."""
        tuning, held_out = self.errors(self.candidate, held_out=False), self.held_out
        if self.false_pass is None:
            majority_error_rate = min(held_out.false_pass.n, held_out.false_fail.n) / held_out.overall.n
            beats_majority = (held_out.overall.rate or 0) < majority_error_rate
            reason = "the best threshold does no better than giving every answer the same verdict"
            return None if beats_majority else reason
        if tuning.false_pass.n < (min_count := math.ceil(1 / self.false_pass - 1e-9) - 1):
            return (
                f"{format_count(tuning.false_pass.n, 'wrong answer')} to pick on cannot show a false-pass rate of "
                f"{percent(self.false_pass)}; label at least {2 * min_count} in all, or set near_misses=True"
            )
        if self.false_fail is not None and (tuning.false_fail.rate or 0) > self.false_fail:
            return (
                f"holding false passes to {percent(self.false_pass)} fails {percent(tuning.false_fail.rate)} of the "
                f"right answers, above the {percent(self.false_fail)} allowed"
            )
        for estimate, limit, template in (
            (held_out.false_pass, self.false_pass, "passes {} of the wrong"),
            (held_out.false_fail, self.false_fail, "fails {} of the right"),
        ):
            if limit is not None and (estimate.low or 0) > limit:
                return (
                    f"the best threshold {template.format(percent(estimate.rate))} answers that were held out, "
                    f"clearly above the {percent(limit)} allowed"
                )
        return None

    @property
    def threshold(self) -> float | None:
        """`candidate`, or None if it is rejected."""
        return None if self.objection else self.candidate

    def freeze(self, threshold: float | None = None) -> Scorer:
        """Return the scorer as a check, with the threshold and `labels_hash` in its signature.

        Parameters
        ----------
        threshold : float, optional
            The threshold to use instead of the calibrated one.

        Returns
        -------
        Scorer

        Raises
        ------
        InputError
            If `threshold` is omitted and no threshold meets the limits.
        """
        if threshold is None and (threshold := self.threshold) is None:
            raise InputError(f"no acceptable threshold for {self.uncalibrated_scorer.name}: {self.objection}")
        return replace(self.uncalibrated_scorer, threshold=threshold, diagnostic=False, calibration=self.labels_hash)

    def chart(self) -> Any:
        """Return an Altair chart of `sweep`."""
        return self._resolve_view("thresholds.build_threshold_chart")(self)

    @cached_property
    def _values(self) -> NDArray[np.float64]:
        return self.pairs["value"].fill_null(-math.inf).to_numpy()

    @cached_property
    def _clusters(self) -> NDArray[Any]:
        return self.pairs["cluster"].rank("dense").to_numpy()


def _list_candidate_thresholds(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a rounded midpoint between each two consecutive distinct values, and one beyond each end."""
    distinct = np.unique(values[np.isfinite(values)].round(9))
    distinct = distinct if len(distinct) else np.zeros(1)
    margin = max(0.02 * (distinct[-1] - distinct[0]), 1e-3)
    edges = np.concatenate([[distinct[0] - margin], distinct, [distinct[-1] + margin]])
    midpoints, digits = (edges[1:] + edges[:-1]) / 2, np.ceil(-np.log10(np.diff(edges) / 2)).astype(int)
    return np.array(
        [round(float(midpoint), int(decimals)) for midpoint, decimals in zip(midpoints, digits, strict=True)]
    )


@show_progress("Calibrating")
def calibrate(
    pairs: Source,
    scorer: ScorerLike,
    *,
    false_pass: float | None = 0.05,
    false_fail: float | None = 0.2,
    near_misses: bool = False,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> ThresholdCalibration:
    """Choose the threshold at which a scorer passes at most `false_pass` of the incorrect outputs.

    Half of the clusters select the threshold, and the other half are held out to evaluate it.

    Parameters
    ----------
    pairs : path, DataFrame or list of dict
        One table of cases and outputs, with a ``label`` column that is true for a correct output. An optional
        ``held_out`` column replaces the random split.
    scorer : str, Scorer or callable
        The scorer to calibrate.
    false_pass : float or None, default 0.05
        Maximum proportion of incorrect outputs that pass. None minimizes the total errors, with no limits.
    false_fail : float or None, default 0.2
        Maximum proportion of correct outputs that fail; above it, no threshold is accepted. None for no limit.
    near_misses : bool, default False
        Whether to add incorrect outputs generated from the references, as in `audit`.
    columns : dict of str to str, optional
        Maps column names in `pairs` to the standard names.
    seed : int, default 0
        Random seed of the split and the near misses.

    Returns
    -------
    ThresholdCalibration

    Raises
    ------
    InputError
        If the scorer applies to no pair, or either half lacks correct or incorrect outputs.

    Examples
    --------
    >>> pairs = [{"input": f"question {number}", "reference": "30 days", "output": output, "label": label}
    ...          for number in range(60) for output, label in [("in 30 days", True), ("never", False)]]
    >>> calibration = et.calibrate(pairs, "token_f1")
    >>> calibration.threshold, calibration.held_out.overall.count
    (0.4, 0)
    """
    for name, limit in (("false_pass", false_pass), ("false_fail", false_fail)):
        if limit is not None:
            validate_fraction(limit, name)
    labeled = read_labeled_pairs(pairs, columns, near_misses, seed)
    uncalibrated = replace(resolve_scorer(scorer), threshold=None, calibration=None)
    prepared = replace(uncalibrated, diagnostic=True).prepare(labeled.cases)
    scores = score_rows([prepared], labeled.cases, labeled.outputs, ANSWERED_STATUSES)
    scores = scores.filter(~pl.col("skipped"), scorer=prepared.name).sort("row")
    if scores["value"].is_null().all():
        required_columns = ", ".join(prepared.required_case_columns) or "other columns"
        cause = scores["reason"][0] if scores.height else f"it reads {required_columns}"
        raise InputError(
            f"{prepared.name} scored none of the pairs ({cause}); add the columns it requires, or choose another scorer"
        )
    scored_pairs = labeled.table[scores["row"]].with_columns(scores["value"], scores["reason"])
    for held_out in (False, True):
        if scored_pairs.filter(pl.col("held_out") == held_out)["label"].n_unique() < 2:
            raise InputError(
                f"the {'held-out' if held_out else 'tuning'} pairs need both correct and incorrect outputs; "
                "label some of each for several different cases"
            )
    excluded_count = labeled.cases.height - scored_pairs.height
    return ThresholdCalibration(
        scored_pairs, uncalibrated, labeled.content_hash, false_pass, false_fail, excluded_count
    )
