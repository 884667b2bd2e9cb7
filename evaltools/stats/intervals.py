"""Confidence intervals for one run's rates and means."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError
from evaltools.stats.clusters import Clusters, build_clusters, compute_variance_inflation, make_uniform_weights
from evaltools.stats.numerics import compute_critical_value
from evaltools.stats.validation import (
    FloatArray,
    encode_labels,
    validate_fraction,
    validate_numbers,
    validate_proportions,
)


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval.

    Attributes
    ----------
    value : float or None
        The estimate; None if there are no cases.
    low, high : float or None
        The bounds; None if there are too few cases.
    """

    value: float | None
    low: float | None
    high: float | None


EMPTY_ESTIMATE = Estimate(None, None, None)


def wilson(passed: float, n: float, level: float = 0.95) -> Estimate:
    """Compute Wilson's score interval for independent cases.

    Parameters
    ----------
    passed : float
        The number of passing cases.
    n : float
        The number of cases.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> estimate = et.stats.wilson(435, 500)
    >>> estimate.value, round(estimate.low, 4), round(estimate.high, 4)
    (0.87, 0.8377, 0.8967)
    """
    tail = compute_tail_probability(level)
    if not 0 <= passed <= n < math.inf:
        raise InputError(f"{passed} passed of {n} is not a rate; passed must be in [0, n]")
    if n == 0:
        return EMPTY_ESTIMATE
    rate = float(passed / n)
    return Estimate(rate, *map(float, compute_wilson_bounds(rate, n, compute_critical_value(tail))))


def rate_interval(rates: ArrayLike, clusters: ArrayLike | None = None, level: float = 0.95) -> Estimate:
    """Estimate a pass rate, with Wilson's interval at the effective sample size.

    With a single cluster the interval is 0 to 1.

    Parameters
    ----------
    rates : array-like
        Each case's pass rate: 0 or 1, or with repeats the proportion of passing samples.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> et.stats.rate_interval([1, 1, 0, 0.5]).value
    0.625
    """
    values, tail = validate_proportions(rates, "rates"), compute_tail_probability(level)
    clustering = build_clusters(clusters, len(values))
    if not len(values):
        return EMPTY_ESTIMATE
    if not clustering.is_clustered and np.all((values == 0) | (values == 1)):
        return wilson(values.sum(), len(values), level)
    rate = float(values.mean())
    return Estimate(rate, *compute_weighted_bounds(rate, values, make_uniform_weights(len(values)), clustering, tail))


def macro_interval(
    rates: ArrayLike, slices: ArrayLike | None, clusters: ArrayLike | None = None, level: float = 0.95
) -> Estimate:
    """Estimate the macro average: the unweighted mean of the slices' pass rates.

    Parameters
    ----------
    rates : array-like
        Each case's pass rate: 0 or 1, or with repeats the proportion of passing samples.
    slices : array-like or None
        The slice label of each case.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> et.stats.macro_interval([1, 1, 1, 0], ["a", "a", "a", "b"]).value
    0.5
    """
    values, tail = validate_proportions(rates, "rates"), compute_tail_probability(level)
    names, codes = encode_labels(np.zeros(len(values)) if slices is None else slices, len(values), "slices")
    if len(names) < 2:
        return rate_interval(values, clusters, level)
    sizes = np.bincount(codes).astype(np.float64)
    slice_rates = np.bincount(codes, values) / sizes
    rate = float(slice_rates.mean())
    weights = 1 / (len(names) * sizes[codes])
    low, high = compute_weighted_bounds(rate, values, weights, build_clusters(clusters, len(values)), tail)
    # A small slice in which every case passes has no sample variance, but its true rate is uncertain.
    lows, highs = compute_wilson_bounds(slice_rates, sizes, compute_critical_value(tail))
    low = min(low, rate - float(np.max(slice_rates - lows)) / len(names))
    high = max(high, rate + float(np.max(highs - slice_rates)) / len(names))
    return Estimate(rate, max(low, 0.0), min(high, 1.0))


def mean_interval(values: ArrayLike, clusters: ArrayLike | None = None, level: float = 0.95) -> Estimate:
    """Estimate a mean, with Student's interval over cases or clusters. The interval needs two of them.

    Parameters
    ----------
    values : array-like
        One score per case.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> et.stats.mean_interval([0.25, 0.5, 0.75]).value
    0.5
    """
    array, tail = validate_numbers(values, "values"), compute_tail_probability(level)
    clustering = build_clusters(clusters, len(array))
    if not len(array):
        return EMPTY_ESTIMATE
    mean = float(array.mean())
    if clustering.count < 2:
        return Estimate(mean, None, None)
    variance = float(array.var(ddof=1)) / len(array)
    if clustering.is_clustered:
        variance = max(variance, clustering.estimate_variance(array))
    half_width = compute_critical_value(tail, clustering.mean_df) * math.sqrt(variance)
    return Estimate(mean, mean - half_width, mean + half_width)


def compute_tail_probability(level: float) -> float:
    validate_fraction(level, "level")
    return (1 - level) / 2


def compute_wilson_bounds(rate: float | FloatArray, n: float | FloatArray, z: float) -> tuple[FloatArray, FloatArray]:
    adjustment = z * z / n

    # This form of the lower root is exactly 0 at a rate of 0, and never negative.
    def compute_lower_bound(p: float | FloatArray) -> FloatArray:
        return np.asarray(
            p * p / (p + adjustment / 2 + np.sqrt(adjustment * p * (1 - p) + adjustment * adjustment / 4))
        )

    return compute_lower_bound(rate), 1 - compute_lower_bound(1 - rate)


def compute_weighted_bounds(
    rate: float, rates: FloatArray, weights: FloatArray, clustering: Clusters, tail: float
) -> tuple[float, float]:
    if clustering.is_clustered and clustering.count == 1:
        return 0.0, 1.0
    rare_events = rates if rate < 0.5 else 1 - rates
    effective_size = 1 / (
        np.square(weights).sum()
        * compute_variance_inflation(rates, rare_events, rate * (1 - rate), weights, clustering)
    )
    low, high = compute_wilson_bounds(rate, effective_size, compute_critical_value(tail, clustering.df))
    return float(low), float(high)
