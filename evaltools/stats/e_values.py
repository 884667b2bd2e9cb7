"""Betting e-values and confidence sequences, which remain valid at any data-dependent stopping time."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from evaltools.stats.clusters import build_clusters
from evaltools.stats.intervals import EMPTY_ESTIMATE, Estimate, compute_tail_probability
from evaltools.stats.numerics import bisect_predicate
from evaltools.stats.validation import FloatArray, validate_numbers

# The best fraction is about mean / variance: 0.25 to confirm a 2-point margin at 8% churn, 0.55 for a 10-point drop.
BET_FRACTIONS = np.array([0.08, 0.16, 0.22, 0.28, 0.36, 0.5, 0.9])


def compute_log_e_value(values: FloatArray, bet_fractions: FloatArray = BET_FRACTIONS) -> float:
    """Return the log e-value against a mean of 0 or less, for independent `values` of at least -1.

    It is the mean wealth of several constant bets. Under the null hypothesis it ever reaches 1 / alpha with
    probability at most alpha (Ville's inequality).
    """
    distinct, counts = np.unique(values, return_counts=True)
    log_wealth = np.log1p(np.outer(bet_fractions, distinct)) @ counts
    return float(np.logaddexp.reduce(log_wealth) - math.log(len(bet_fractions)))


def compute_anytime_lower_bound(
    totals: FloatArray, sizes: FloatArray, minimum: float, scale: float, alpha: float
) -> float:
    """Return the lower confidence bound on `totals.sum() / sizes.sum()`, for clusters of at most `scale` cases.

    `minimum` is the lowest possible value of one case.
    """
    if not sizes.sum():
        return minimum

    def is_plausible(mean: float) -> bool:
        # The divisor keeps every term at -1 or above.
        values = (totals - mean * sizes) / (scale * max(mean - minimum, 1e-9))
        return compute_log_e_value(values) < -math.log(alpha)

    return bisect_predicate(is_plausible, float(totals.sum() / sizes.sum()), minimum, iterations=24)


def compute_anytime_p_value(changes: FloatArray, weights: FloatArray, clusters: ArrayLike | None) -> float:
    """Return the two-sided p-value for a weighted mean change of 0, valid at any stopping time."""
    clustering = build_clusters(clusters, len(changes))
    values = clustering.sum_by_cluster(changes * weights) / clustering.sum_by_cluster(weights).max()
    return min(1.0, 2 * math.exp(-max(compute_log_e_value(values), compute_log_e_value(-values))))


def estimate_anytime_mean(
    values: ArrayLike,
    weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    level: float = 0.95,
    *,
    minimum: float = 0.0,
) -> Estimate:
    """Estimate a weighted mean, with an interval that is valid however the sample size was chosen.

    Parameters
    ----------
    values : array-like
        One value per case, from `minimum` to 1.
    weights : array-like, optional
        The number of cases in the population that each case represents. By default all are equal.
    clusters : array-like, optional
        The cluster label of each case. By default cases are independent.
    level : float, default 0.95
        The probability that every interval in a growing sample covers the true mean.
    minimum : float, default 0
        The lowest possible value: 0 for a rate, -1 for a paired change.

    Returns
    -------
    Estimate
        `value`, `low` and `high`; all None if there are no cases.

    Examples
    --------
    >>> estimate = et.stats.estimate_anytime_mean([1] * 80 + [0] * 20)
    >>> estimate.low < et.stats.wilson(80, 100).low < estimate.value
    True
    """
    array, tail = validate_numbers(values, "values"), compute_tail_probability(level)
    if not len(array):
        return EMPTY_ESTIMATE
    case_weights = np.ones(len(array)) if weights is None else validate_numbers(weights, "weights")
    clustering = build_clusters(clusters, len(array))
    totals, sizes = clustering.sum_by_cluster(array * case_weights), clustering.sum_by_cluster(case_weights)
    low = compute_anytime_lower_bound(totals, sizes, minimum, sizes.max(), tail)
    high = -compute_anytime_lower_bound(-totals, sizes, -1.0, sizes.max(), tail)
    return Estimate(float(totals.sum() / sizes.sum()), low, high)
