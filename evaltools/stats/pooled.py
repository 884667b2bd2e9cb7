"""Paired changes in metrics that are not per-case means: pooled scores such as BLEU, and quantiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evaltools.errors import InputError
from evaltools.stats.clusters import (
    Clusters,
    build_clusters,
    compute_jackknife_variance,
    compute_variance_inflation,
    make_uniform_weights,
)
from evaltools.stats.hypothesis_tests import compute_sign_flip_p_two_sided
from evaltools.stats.intervals import compute_tail_probability
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.paired import EMPTY_PAIRED_ESTIMATE, PairedEstimate
from evaltools.stats.validation import FloatArray, validate_fraction, validate_numbers, validate_paired_arrays

# More clusters than this are assigned to random groups, which limits the calls to a slow formula.
MAX_JACKKNIFE_GROUPS = 400


def paired_pooled(
    before_counts: ArrayLike,
    after_counts: ArrayLike,
    formula: Callable[[NDArray[Any]], float],
    clusters: ArrayLike | None = None,
    level: float = 0.95,
) -> PairedEstimate:
    """Estimate the change in a score computed from summed counts, with a jackknife interval.

    Parameters
    ----------
    before_counts, after_counts : array-like of shape (cases, counts)
        Each case's counts in the baseline and in the candidate.
    formula : callable
        Computes the score from the column sums. It receives integers if all counts are integers.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    PairedEstimate
        `delta` (after minus before), `low`, `high` and a two-sided `p_value`.

    Examples
    --------
    >>> et.stats.paired_pooled([[1, 4], [1, 4]], [[2, 4], [4, 4]], lambda counts: counts[0] / counts[1]).delta
    0.5
    """
    before, after = validate_paired_arrays(before_counts, after_counts, partial(validate_numbers, ndim=2))
    clustering, tail = build_clusters(clusters, len(before)), compute_tail_probability(level)
    if not len(before):
        return EMPTY_PAIRED_ESTIMATE
    if clustering.count > MAX_JACKKNIFE_GROUPS:
        group_codes = np.random.default_rng(0).permutation(clustering.count) % MAX_JACKKNIFE_GROUPS
        clustering = Clusters(group_codes[clustering.codes], MAX_JACKKNIFE_GROUPS)
    baseline, candidate = (
        np.column_stack([clustering.sum_by_cluster(column) for column in side.T]) for side in (before, after)
    )
    baseline_total, candidate_total = baseline.sum(axis=0), candidate.sum(axis=0)
    dtype = np.float64 if (baseline % 1).any() or (candidate % 1).any() else np.int64

    def compute_change(first: FloatArray, second: FloatArray) -> float:
        result = float(formula(second.astype(dtype)) - formula(first.astype(dtype)))
        if not math.isfinite(result):
            raise InputError(f"the formula gives {result} for {first} or {second}; it must return a number")
        return result

    delta = compute_change(baseline_total, candidate_total)
    # Measured midway between the runs, a cluster's effect only changes sign if its two outputs are swapped.
    midpoint = (baseline_total + candidate_total) / 2
    p_value = compute_sign_flip_p_two_sided(
        np.array([compute_change(midpoint - half, midpoint + half) for half in (candidate - baseline) / 2])
    )
    if clustering.count < 2:
        return PairedEstimate(delta, None, None, p_value)
    leave_one_out = np.array(
        [compute_change(a, b) for a, b in zip(baseline_total - baseline, candidate_total - candidate, strict=True)]
    )
    half_width = compute_critical_value(tail, clustering.mean_df) * math.sqrt(
        compute_jackknife_variance(leave_one_out - delta)
    )
    return PairedEstimate(delta, delta - half_width, delta + half_width, p_value)


def paired_quantile(
    before: ArrayLike, after: ArrayLike, q: float, clusters: ArrayLike | None = None, level: float = 0.95
) -> PairedEstimate:
    """Estimate the change in a linearly interpolated quantile.

    The two runs' order-statistic intervals are combined through their correlation (MOVER). There is no interval when
    too few cases lie beyond the quantile. The test is on the cases that crossed the pooled quantile.

    Parameters
    ----------
    before, after : array-like
        Each case's value in the baseline and in the candidate, in the same order.
    q : float
        The quantile, in (0, 1).
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    PairedEstimate
        `delta` (after minus before), `low`, `high` and a two-sided `p_value`.

    Examples
    --------
    >>> et.stats.paired_quantile([1, 2, 3], [2, 4, 6], 0.5).delta
    2.0
    """
    validate_fraction(q, "q")
    baseline, candidate = validate_paired_arrays(before, after, validate_numbers)
    clustering, tail = build_clusters(clusters, len(baseline)), compute_tail_probability(level)
    if not len(baseline):
        return EMPTY_PAIRED_ESTIMATE
    baseline_quantile, candidate_quantile = float(np.quantile(baseline, q)), float(np.quantile(candidate, q))
    delta = candidate_quantile - baseline_quantile
    pooled_quantile = np.quantile(np.concatenate([baseline, candidate]), q)
    p_value = compute_sign_flip_p_two_sided(
        clustering.sum_by_cluster(np.sign(candidate - pooled_quantile) - np.sign(baseline - pooled_quantile))
    )
    baseline_bounds, candidate_bounds = (
        _compute_quantile_bounds(baseline, q, clustering, tail),
        _compute_quantile_bounds(candidate, q, clustering, tail),
    )
    if baseline_bounds is None or candidate_bounds is None:
        return PairedEstimate(delta, None, None, p_value)
    correlation = _estimate_correlation(_indicate_tail(baseline, q), _indicate_tail(candidate, q), clustering)

    def combine_widths(a: float, b: float) -> float:
        return math.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0.0))

    low = delta - combine_widths(candidate_quantile - candidate_bounds[0], baseline_bounds[1] - baseline_quantile)
    high = delta + combine_widths(candidate_bounds[1] - candidate_quantile, baseline_quantile - baseline_bounds[0])
    return PairedEstimate(delta, low, high, p_value)


def _indicate_tail(values: FloatArray, q: float) -> FloatArray:
    """Return 1 for each value in the smaller tail of the quantile, and 0 for the others."""
    quantile = np.quantile(values, q)
    return (values > quantile if q >= 0.5 else values < quantile).astype(np.float64)


def _compute_quantile_bounds(
    values: FloatArray, q: float, clustering: Clusters, tail: float
) -> tuple[float, float] | None:
    """Return Woodruff's interval: the quantiles at the bounds of the interval for the proportion below."""
    n, in_tail = len(values), _indicate_tail(values, q)
    effect = compute_variance_inflation(in_tail, in_tail, float(in_tail.var()), make_uniform_weights(n), clustering)
    half_width = compute_critical_value(tail, clustering.df) * math.sqrt(q * (1 - q) * effect / n)
    if half_width >= min(q, 1 - q):
        return None
    low, high = np.quantile(values, [q - half_width, q + half_width], method="weibull")
    return float(low), float(high)


def _estimate_correlation(first: FloatArray, second: FloatArray, clustering: Clusters) -> float:
    """Return the correlation over clusters, shrunk by one cluster so that a few shared tail cases do not give 1."""
    a, b = clustering.sum_by_cluster(first - first.mean()), clustering.sum_by_cluster(second - second.mean())
    scale = math.sqrt(np.sum(a * a) * np.sum(b * b))
    informative_count = np.count_nonzero(clustering.sum_by_cluster(first + second))
    return float(np.sum(a * b) / scale * informative_count / (informative_count + 1)) if scale else 0.0
