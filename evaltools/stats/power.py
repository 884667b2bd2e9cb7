"""Power of the exact one-sided McNemar test, solved for the case count or for the drop.

A proportion `churn` of the cases flips under no true change, half in each direction. A drop adds regressions: with 4%
churn and a 5-point drop, 7% of cases regress and 2% are fixed.
"""

from __future__ import annotations

import math

import numpy as np

from evaltools.errors import InputError
from evaltools.stats.numerics import bisect_predicate, compute_binomial_cdf, compute_critical_value, find_min_integer
from evaltools.stats.validation import FloatArray, validate_fraction

DEFAULT_CHURN = 0.04
MAX_SUM_TERMS = 500


def cases_needed(
    drop: float, churn: float = DEFAULT_CHURN, power: float = 0.8, alpha: float = 0.025, design_effect: float = 1.0
) -> int:
    """Compute the number of cases needed to detect a drop in the pass rate.

    Parameters
    ----------
    drop : float
        The true drop, such as 0.05 for five points.
    churn : float, default 0.04
        The proportion of cases that flip under no true change.
    power : float, default 0.8
        The required probability of a significant result.
    alpha : float, default 0.025
        The one-sided significance level.
    design_effect : float, default 1
        The result of `design_effect`, for clusters or repeats.

    Returns
    -------
    int
        The smallest sufficient number of cases.

    Examples
    --------
    >>> et.stats.cases_needed(0.05) < 500
    True
    """
    _validate_power_arguments(churn, power, alpha, design_effect)
    if not 0 < drop <= 1:
        raise InputError(f"drop must be in (0, 1], such as 0.05 for five points, got {drop}")
    n = find_min_integer(lambda n: _compute_power(n, drop, churn, alpha) >= power)
    if n is None:
        raise InputError(f"a drop of {drop} needs over a trillion cases; use a larger drop")
    return math.ceil(n * design_effect)


def detectable_drop(
    n: int, churn: float = DEFAULT_CHURN, power: float = 0.8, alpha: float = 0.025, design_effect: float = 1.0
) -> float | None:
    """Compute the smallest drop in the pass rate that `n` cases detect.

    Parameters
    ----------
    n : int
        The number of cases.
    churn : float, default 0.04
        The proportion of cases that flip under no true change.
    power : float, default 0.8
        The required probability of a significant result.
    alpha : float, default 0.025
        The one-sided significance level.
    design_effect : float, default 1
        The result of `design_effect`, for clusters or repeats.

    Returns
    -------
    float or None
        The drop; None if even a drop from 100% to 0% would not be significant.

    Examples
    --------
    >>> round(et.stats.detectable_drop(500), 3)
    0.036
    """
    _validate_power_arguments(churn, power, alpha, design_effect)
    if not 0 <= n < math.inf:
        raise InputError(f"n must be a non-negative number of cases, got {n}")
    effective_size = math.floor(n / design_effect + 1e-9)

    def is_detected(drop: float) -> bool:
        return _compute_power(effective_size, drop, churn, alpha) >= power

    return bisect_predicate(is_detected, 1.0, 0.0, iterations=24) if is_detected(1.0) else None


def _compute_power(n: int, drop: float, churn: float, alpha: float) -> float:
    """Return the probability of a significant result, averaged over the number of flips."""
    # Near a total collapse, too few cases are left for the full churn.
    fixed_rate = min(churn, 1 - drop) / 2
    flip_rate = min(2 * fixed_rate + drop, 1.0)
    half_width = 7 * math.sqrt(n * flip_rate * (1 - flip_rate)) + 7
    first, last = max(0, math.floor(n * flip_rate - half_width)), min(n, math.ceil(n * flip_rate + half_width))
    # An odd stride samples even and odd counts alike, whose critical values differ.
    flip_counts = np.arange(first, last + 1, (last - first) // MAX_SUM_TERMS | 1, dtype=np.float64)
    probabilities = compute_binomial_cdf(flip_counts, n, flip_rate) - compute_binomial_cdf(
        flip_counts - 1, n, flip_rate
    )
    significant = compute_binomial_cdf(
        _compute_max_fixed_counts(flip_counts, alpha), flip_counts, fixed_rate / flip_rate
    )
    return float(np.average(significant, weights=probabilities))


def _compute_max_fixed_counts(flip_counts: FloatArray, alpha: float) -> FloatArray:
    """Return the largest number of fixes among `flip_counts` flips that leaves a significant regression, or -1."""
    max_fixed: FloatArray = np.maximum(
        np.floor((flip_counts - 1 - compute_critical_value(alpha) * np.sqrt(flip_counts)) / 2) - 1, -1
    )
    # The normal approximation starts just below the exact value.
    while (can_increase := compute_binomial_cdf(max_fixed + 1, flip_counts, 0.5) <= alpha).any():
        max_fixed += can_increase
    return max_fixed


def _validate_power_arguments(churn: float, power: float, alpha: float, design_effect: float) -> None:
    validate_fraction(power, "power")
    if not 0 < alpha < min(0.5, power):
        raise InputError(f"alpha must be positive, below 0.5 and below power, got {alpha}")
    if not 0 <= churn <= 1:
        raise InputError(f"churn must be in [0, 1], got {churn}")
    if not 0 < design_effect < math.inf:
        raise InputError(f"design_effect must be positive (1 for independent cases), got {design_effect}")
