"""Hypothesis tests: the sign-flip permutation test, Fisher's exact test and Holm's correction.

On differences of equal magnitude the sign-flip test is the exact McNemar test. It draws no random numbers, so a
p-value is reproducible and can be as small as a correction for hundreds of slices requires.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from evaltools.errors import InputError
from evaltools.stats.numerics import compute_binomial_cdf
from evaltools.stats.validation import FloatArray, IndexArray, validate_counts, validate_proportions

# These limits keep one test to a few milliseconds.
MAX_CONVOLUTION_CELLS = 5_000_000
MAX_DENOMINATOR = 10_000
MAX_ENUMERATED_SIGNS = 14


def compute_sign_flip_p_lower(differences: FloatArray) -> float:
    """Return the one-sided p-value: the probability of a sum this low or lower under random signs.

    For pass-or-fail pairs this is the exact McNemar test.
    """
    nonzero = differences[differences != 0]
    if not len(nonzero):
        return 1.0
    nonzero /= np.abs(nonzero).max()
    magnitudes = np.abs(nonzero)
    if magnitudes.min() > 1 - 1e-9:
        return float(compute_binomial_cdf(np.count_nonzero(nonzero > 0), len(nonzero), 0.5))
    denominator = _find_common_denominator(magnitudes)
    if denominator is None:
        return _compute_p_by_enumeration(magnitudes, nonzero.sum() + 1e-9)
    integer_magnitudes = np.rint(magnitudes * denominator).astype(np.intp)
    positive_total = int(integer_magnitudes[nonzero > 0].sum())
    if len(integer_magnitudes) * max(positive_total, 1000) <= MAX_CONVOLUTION_CELLS:
        return _compute_p_by_convolution(integer_magnitudes, positive_total)
    # Possible totals are two steps apart, so one step is the continuity correction.
    return _compute_p_by_enumeration(magnitudes, nonzero.sum() + 1 / denominator)


def compute_sign_flip_p_two_sided(differences: FloatArray) -> float:
    return min(1.0, 2 * compute_sign_flip_p_lower(-differences if differences.sum() > 0 else differences))


def _find_common_denominator(magnitudes: FloatArray) -> int | None:
    """Return the smallest multiplier up to `MAX_DENOMINATOR` that makes every magnitude an integer, if any."""
    denominator = 1
    # The tolerance admits rates that were stored in single precision.
    while (is_fractional := np.abs(np.rint(magnitudes * denominator) / (magnitudes * denominator) - 1) > 1e-6).any():
        next_denominator = math.lcm(
            denominator, Fraction(magnitudes[is_fractional.argmax()]).limit_denominator(MAX_DENOMINATOR).denominator
        )
        if not denominator < next_denominator <= MAX_DENOMINATOR:
            return None
        denominator = next_denominator
    return denominator


def _compute_p_by_convolution(magnitudes: IndexArray, positive_total: int) -> float:
    """Return the exact probability that a random subset of integer `magnitudes` sums to `positive_total` or less."""
    probabilities = np.zeros(positive_total + 1)
    probabilities[0] = 1.0
    for size in np.sort(magnitudes).tolist():
        probabilities[size:] += probabilities[:-size]
        probabilities /= 2
    return min(1.0, float(probabilities.sum()))


def _compute_p_by_enumeration(magnitudes: FloatArray, total: float) -> float:
    """Enumerate the signs of the largest magnitudes, and use the normal approximation for the others."""
    from scipy.special import ndtr

    ordered = np.sort(magnitudes)[::-1]
    totals = np.zeros(1)
    for size in ordered[:MAX_ENUMERATED_SIGNS]:
        totals = np.concatenate([totals - size, totals + size])
    remaining_deviation = math.sqrt(np.square(ordered[MAX_ENUMERATED_SIGNS:]).sum())
    probability = np.mean(ndtr((total - totals) / remaining_deviation) if remaining_deviation else totals <= total)
    # The observed signs are one of the permutations.
    return max(float(probability), 0.5 ** len(magnitudes))


def compute_fisher_p_greater(event_count: int, size: int, other_event_count: int, other_size: int) -> float:
    """Return Fisher's exact one-sided p-value for `event_count / size` exceeding the rate in the other group."""
    # The hypergeometric tail, from the ratios of consecutive terms: importing scipy.stats takes over half a second.
    total_count = event_count + other_event_count
    min_count = max(0, total_count - other_size)
    counts = np.arange(min_count, min(size, total_count), dtype=np.float64)
    ratios = (size - counts) * (total_count - counts) / ((counts + 1) * (other_size - total_count + counts + 1))
    log_weights = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[event_count - min_count :].sum() / weights.sum())


def flip_p_values(
    passed_before: ArrayLike, n_before: ArrayLike, passed_after: ArrayLike, n_after: ArrayLike
) -> FloatArray:
    """Test each case for a change in its pass rate over repeated samples, with Fisher's exact test.

    The smallest possible p-value is 0.1 with three samples on each side, 0.029 with four and 0.008 with five.

    Parameters
    ----------
    passed_before, n_before : int or array-like
        Passing samples and all samples of each case in the baseline. A scalar applies to every case.
    passed_after, n_after : int or array-like
        The same for the candidate.

    Returns
    -------
    numpy.ndarray
        One two-sided p-value per case.

    Examples
    --------
    >>> et.stats.flip_p_values([5, 3], 5, [0, 2], 5).round(3).tolist()
    [0.008, 1.0]
    """
    from scipy.stats import fisher_exact

    arguments = {
        "passed_before": passed_before,
        "n_before": n_before,
        "passed_after": passed_after,
        "n_after": n_after,
    }
    columns = [validate_counts(np.atleast_1d(values), name) for name, values in arguments.items()]
    if len({len(column) for column in columns} - {1}) > 1:
        raise InputError(f"the counts have lengths {[len(c) for c in columns]}; each needs one value per case")
    tables = np.array(np.broadcast_arrays(*columns))
    if (is_invalid := (tables[0] > tables[1]) | (tables[2] > tables[3])).any():
        raise InputError(f"case {is_invalid.argmax()} has more passes than samples; the arguments are passed, then n")
    # However many cases there are, few tables are distinct.
    keys = np.ravel_multi_index(tuple(tables), tuple(tables.max(axis=1, initial=0) + 1))
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    p_values = [
        fisher_exact([[before, before_size - before], [after, after_size - after]]).pvalue
        for before, before_size, after, after_size in tables.T[first_indices].tolist()
    ]
    return np.array(p_values, dtype=np.float64)[inverse]


def adjust_p_values_holm(p_values: ArrayLike) -> list[float]:
    """Apply Holm's step-down correction, which is valid under any dependence between the tests.

    Parameters
    ----------
    p_values : array-like
        The unadjusted p-values.

    Returns
    -------
    list of float
        The adjusted p-values, in the same order.

    Examples
    --------
    >>> et.stats.adjust_p_values_holm([0.01, 0.04])
    [0.02, 0.04]
    """
    unadjusted = validate_proportions(p_values, "p_values")
    order = np.argsort(unadjusted)
    adjusted = np.empty_like(unadjusted)
    adjusted[order] = np.maximum.accumulate(unadjusted[order] * np.arange(len(unadjusted), 0, -1))
    return [min(float(p_value), 1.0) for p_value in adjusted]
