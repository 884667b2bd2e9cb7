"""Critical values, the binomial distribution function and bisection. scipy is imported on first use."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from evaltools.stats.validation import FloatArray


@lru_cache(maxsize=256)
def compute_critical_value(tail: float, df: float = math.inf) -> float:
    """Return the upper `tail` quantile of Student's t with `df` degrees of freedom; by default of the normal."""
    if df < 1:
        return math.inf
    if df < 200:
        from scipy.special import stdtrit

        return -float(stdtrit(df, tail))
    # Fisher's series is accurate to nine digits here, and importing scipy takes longer than scoring a large run.
    z = -NormalDist().inv_cdf(tail)
    return (
        z
        + (z**3 + z) / (4 * df)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * df**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * df**3)
    )


def compute_binomial_cdf(k: ArrayLike, n: ArrayLike, p: float) -> FloatArray:
    """Return the probability of at most `k` successes in `n` trials."""
    from scipy.special import betainc

    k, n = np.asarray(k, dtype=np.float64), np.asarray(n, dtype=np.float64)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, betainc(n - k, k + 1, 1 - p)))


def bisect_predicate(
    predicate: Callable[[float], bool], true_point: float, false_point: float, iterations: int = 40
) -> float:
    """Return the last point between `true_point` and `false_point` at which the monotone `predicate` is true."""
    for _ in range(iterations):
        middle = (true_point + false_point) / 2
        if predicate(middle):
            true_point = middle
        else:
            false_point = middle
    return true_point


def find_min_integer(predicate: Callable[[int], bool], max_value: int = 2**40) -> int | None:
    """Return the smallest positive integer that satisfies the monotone `predicate`, or None above `max_value`."""
    low, high = 0, 1
    while not predicate(high):
        if high >= max_value:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high
