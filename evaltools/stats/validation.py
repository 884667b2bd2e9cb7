"""Conversion of arguments to validated arrays, so that no NaN or misaligned column reaches a formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evaltools.errors import InputError

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]


def validate_numbers(values: ArrayLike, name: str, ndim: int = 1) -> FloatArray:
    """Return `values` as finite floats, with one element (or one row) per case."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must contain numbers: {error}") from None
    if array.ndim != ndim:
        raise InputError(f"{name} has shape {array.shape}; give one {'number' if ndim == 1 else 'row'} per case")
    _check_elements(np.isfinite(array), array, name, "remove the cases that have no finite value")
    return array


def validate_proportions(values: ArrayLike, name: str) -> FloatArray:
    array = validate_numbers(values, name)
    _check_elements((array >= 0) & (array <= 1), array, name, "use values from 0 to 1")
    return array


def validate_counts(values: ArrayLike, name: str) -> IndexArray:
    array = validate_numbers(values, name)
    _check_elements((array >= 0) & (array % 1 == 0), array, name, "use non-negative integers")
    return array.astype(np.intp)


def validate_paired_arrays(
    before: ArrayLike, after: ArrayLike, validate: Callable[[ArrayLike, str], FloatArray]
) -> tuple[FloatArray, FloatArray]:
    before_array, after_array = validate(before, "before"), validate(after, "after")
    if before_array.shape != after_array.shape:
        raise InputError(
            f"before has shape {before_array.shape} and after {after_array.shape}; use the same cases in order"
        )
    return before_array, after_array


def encode_labels(values: ArrayLike, case_count: int, name: str) -> tuple[NDArray[Any], IndexArray]:
    """Return the sorted distinct labels, and each case's index into them."""
    array = np.asarray(values)
    if array.shape != (case_count,):
        raise InputError(f"{name} has shape {array.shape} for {case_count:,} cases; give one label per case")
    # np.unique would merge every NaN into one label.
    _check_elements(array == array, array, name, "give every case a label")
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:
        raise InputError(f"{name} has missing or mixed labels; give every case a label of one type") from None


def validate_fraction(value: float, name: str) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} must be in (0, 1), got {value}")


def _check_elements(is_valid: NDArray[np.bool_], array: NDArray[Any], name: str, hint: str) -> None:
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        raise InputError(f"{name}[{index[0]}] is {array[tuple(index)]}; {hint}")
