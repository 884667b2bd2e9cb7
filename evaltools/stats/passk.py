"""The unbiased estimators of pass@k and pass^k."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from evaltools.errors import InputError


def pass_at_k(n: int, c: int, k: int) -> float:
    """Estimate the probability that at least one of `k` samples is correct: 1 - C(n - c, k) / C(n, k).

    The plug-in estimate 1 - (1 - c/n)^k is biased low. Integer arithmetic keeps this one exact for any `n`.

    Parameters
    ----------
    n : int
        The number of samples.
    c : int
        The number of correct samples.
    k : int
        The number of attempts allowed, at most `n`.

    Returns
    -------
    float
        The unbiased estimate.

    Examples
    --------
    >>> round(et.stats.pass_at_k(10, 3, 5), 6)
    0.916667
    """
    n, c, k = _validate_counts(n, c, k, "pass@")
    subset_count = math.comb(n, k)
    return (subset_count - math.comb(n - c, k)) / subset_count


def pass_hat_k(n: int, c: int, k: int) -> float:
    """Estimate the probability that all of `k` samples are correct: C(c, k) / C(n, k).

    The plug-in estimate (c/n)^k is biased high.

    Parameters
    ----------
    n : int
        The number of samples.
    c : int
        The number of correct samples.
    k : int
        The number of attempts that must all be correct, at most `n`.

    Returns
    -------
    float
        The unbiased estimate.

    Examples
    --------
    >>> et.stats.pass_hat_k(4, 3, 2)
    0.5
    """
    n, c, k = _validate_counts(n, c, k, "pass^")
    return math.comb(c, k) / math.comb(n, k)


def _validate_counts(n: int, c: int, k: int, prefix: str) -> tuple[int, int, int]:
    n, c, k = validate_integer(n, "n", 1), validate_integer(c, "c", 0), validate_integer(k, "k", 1)
    if c > n:
        raise InputError(f"c must be at most n, got c={c} and n={n}")
    if k > n:
        raise InputError(
            f"{prefix}{k} needs at least {k} samples, and there are {n}; lower k, or generate more samples"
        )
    return n, c, k


def validate_integer(value: Any, name: str, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0 or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(float(value))
