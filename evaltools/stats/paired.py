"""Two runs on the same cases: the change in a rate or a mean, with its interval and p-value."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError
from evaltools.stats.clusters import Clusters, build_clusters, compute_variance_inflation, make_uniform_weights
from evaltools.stats.hypothesis_tests import compute_sign_flip_p_two_sided
from evaltools.stats.intervals import compute_tail_probability, mean_interval
from evaltools.stats.numerics import bisect_predicate, compute_critical_value
from evaltools.stats.validation import (
    FloatArray,
    IndexArray,
    validate_counts,
    validate_numbers,
    validate_paired_arrays,
    validate_proportions,
)

# Each case's sample count, before and after.
SampleCounts = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True)
class PairedEstimate:
    """A paired change with its confidence interval and p-value. All fields are None if there are no pairs.

    Attributes
    ----------
    delta : float or None
        After minus before.
    low, high : float or None
        The bounds; None if there are too few pairs.
    p_value : float or None
        The two-sided p-value.
    """

    delta: float | None
    low: float | None
    high: float | None
    p_value: float | None


EMPTY_PAIRED_ESTIMATE = PairedEstimate(None, None, None, None)


def paired_rates(
    before: ArrayLike,
    after: ArrayLike,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
    *,
    samples: SampleCounts | None = None,
) -> PairedEstimate:
    """Estimate the change in a pass rate, with Tango's interval and the exact McNemar or sign-flip test.

    Parameters
    ----------
    before, after : array-like
        Each case's pass rate in the baseline and in the candidate, in the same order: 0 or 1, or with repeats the
        proportion of passing samples.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.
    samples : tuple of two array-likes, optional
        Each case's sample count before and after. Required when they differ: the test then subsamples the larger
        side with a fixed seed.

    Returns
    -------
    PairedEstimate
        `delta` (after minus before), `low`, `high` and a two-sided `p_value`.

    Examples
    --------
    >>> change = et.stats.paired_rates([1] * 448 + [0] * 52, [1] * 420 + [0] * 28 + [1] * 12 + [0] * 40)
    >>> change.delta, round(change.p_value, 4)
    (-0.032, 0.0166)
    """
    changes, tail = compute_differences(before, after, validate_proportions), compute_tail_probability(level)
    clustering = build_clusters(clusters, len(changes))
    if not len(changes):
        return EMPTY_PAIRED_ESTIMATE
    delta, flip_rate = float(changes.mean()), float(np.abs(changes).mean())
    effective_size, z = (
        len(changes) / _compute_design_effect(changes, clustering),
        compute_critical_value(tail, clustering.df),
    )
    low, high = (
        _compute_tango_lower_bound(delta, flip_rate, effective_size, z),
        -_compute_tango_lower_bound(-delta, flip_rate, effective_size, z),
    )
    tested_changes = changes if samples is None else compute_balanced_differences(before, after, samples)
    return PairedEstimate(
        delta, low, high, compute_sign_flip_p_two_sided(sum_changes_by_cluster(tested_changes, clustering))
    )


def paired_means(
    before: ArrayLike, after: ArrayLike, clusters: ArrayLike | None = None, level: float = 0.95
) -> PairedEstimate:
    """Estimate the change in a mean score, with Student's interval and the sign-flip test.

    Parameters
    ----------
    before, after : array-like
        Each case's score in the baseline and in the candidate, in the same order.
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
    >>> et.stats.paired_means([1, 2, 3], [2, 4, 6]).delta
    2.0
    """
    changes = compute_differences(before, after, validate_numbers)
    mean = mean_interval(changes, clusters, level)
    if mean.value is None:
        return EMPTY_PAIRED_ESTIMATE
    p_value = compute_sign_flip_p_two_sided(sum_changes_by_cluster(changes, build_clusters(clusters, len(changes))))
    return PairedEstimate(mean.value, mean.low, mean.high, p_value)


def design_effect(before: ArrayLike, after: ArrayLike, clusters: ArrayLike | None = None) -> float:
    """Compute how many of these pairs carry the information of one independent binary pair.

    Parameters
    ----------
    before, after : array-like
        Each case's pass rate in the baseline and in the candidate, in the same order: 0 or 1, or with repeats the
        proportion of passing samples.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.

    Returns
    -------
    float
        The factor that `paired_rates` uses. Clusters raise it above 1, and repeats can lower it below 1.

    Examples
    --------
    >>> et.stats.design_effect([1, 1, 0], [1, 0, 0])
    1.0
    """
    changes = compute_differences(before, after, validate_proportions)
    clustering = build_clusters(clusters, len(changes))
    return _compute_design_effect(changes, clustering) if len(changes) else 1.0


def compute_differences(
    before: ArrayLike, after: ArrayLike, validate: Callable[[ArrayLike, str], FloatArray]
) -> FloatArray:
    """Return after minus before, with 0 where they differ only by rounding, which a sign test would count."""
    before_array, after_array = validate_paired_arrays(before, after, validate)
    return np.where(np.isclose(before_array, after_array, rtol=1e-12, atol=0), 0.0, after_array - before_array)


def compute_balanced_differences(before: ArrayLike, after: ArrayLike, samples: SampleCounts) -> FloatArray:
    """Return after minus before, with each case's larger set of samples subsampled to the size of the smaller.

    Under no change, one sample against five gives many small losses and a few large gains. A sign test would take
    that skew for a regression.
    """
    rates = validate_paired_arrays(before, after, validate_proportions)
    sizes = [validate_counts(side, "samples") for side in samples]
    if any(side.shape != rates[0].shape or not side.all() for side in sizes):
        raise InputError("samples must be two arrays, each with a count of at least 1 for every case")
    min_counts, rng = np.minimum(*sizes), np.random.default_rng(0)

    def subsample(rate: FloatArray, size: IndexArray) -> FloatArray:
        passed = np.rint(rate * size).astype(np.intp)
        return np.asarray(rng.hypergeometric(passed, size - passed, min_counts) / min_counts)

    before_array, after_array = map(subsample, rates, sizes)
    return after_array - before_array


def sum_changes_by_cluster(changes: FloatArray, clustering: Clusters) -> FloatArray:
    """Return each cluster's net change, exactly 0 where gains and losses cancel up to rounding."""
    net_changes = clustering.sum_by_cluster(changes)
    return np.where(np.abs(net_changes) > 1e-12 * clustering.sum_by_cluster(np.abs(changes)), net_changes, 0.0)


def compute_tango_standard_error(null_delta: float, delta: float, flip_rate: float, n: float) -> float:
    """Return the standard error of `delta` under `null_delta`, where `flip_rate` of the `n` pairs changed."""
    regressed_rate = max(flip_rate - delta, 0.0) / 2
    # The constrained maximum-likelihood probability of a regression is the root of a quadratic.
    slope = (2 - delta) * null_delta - flip_rate
    regression_probability = (
        math.sqrt(max(slope**2 + 8 * regressed_rate * null_delta * (1 - null_delta), 0.0)) - slope
    ) / 4
    return math.sqrt(max(2 * regression_probability + null_delta * (1 - null_delta), 0.0) / n)


def _compute_tango_lower_bound(delta: float, flip_rate: float, n: float, z: float) -> float:
    if z == math.inf:
        return -1.0
    return bisect_predicate(
        lambda null_delta: delta - null_delta <= z * compute_tango_standard_error(null_delta, delta, flip_rate, n),
        delta,
        -1.0,
    )


def _compute_design_effect(changes: FloatArray, clustering: Clusters) -> float:
    flips = np.abs(changes)
    if not clustering.is_clustered and np.all((flips == 0) | (flips == 1)):
        return 1.0
    return compute_variance_inflation(
        changes, flips, float(flips.mean() - changes.mean() ** 2), make_uniform_weights(len(changes)), clustering
    )
