"""Comparison of the rows of two query results."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

Row = tuple[Any, ...]


def describe_row_mismatch(expected: list[Row], actual: list[Row], group_ends: Sequence[int], tolerance: float) -> str:
    """Describe how `actual` differs from `expected` under every column order; return "" if it does not.

    Row order is free within each tie group, and `group_ends` has the end index of each group.
    """
    if len(expected) != len(actual):
        return f"expected {_format_result(expected)}, found {_format_result(actual)}"
    if not expected:
        return ""
    mismatch = ""
    for rows in _iterate_column_orders(expected, actual, [], tolerance):
        mismatch_index = next(
            (
                start
                for start, stop in pairwise([0, *group_ends])
                if not _are_rows_equal(expected[start:stop], rows[start:stop], tolerance)
            ),
            None,
        )
        if mismatch_index is None:
            return ""
        mismatch = (
            f"the order differs from row {mismatch_index + 1}: "
            f"expected {_format_first_rows(expected[mismatch_index:])}, "
            f"found {_format_first_rows(rows[mismatch_index:])}"
        )
    if mismatch:
        return mismatch
    # Common rows would hide the difference in a long result.
    expected_counts, actual_counts = Counter(expected), Counter(actual)
    missing, extra = (
        list((expected_counts - actual_counts).elements()),
        list((actual_counts - expected_counts).elements()),
    )
    return (
        f"{len(missing):,} of {len(expected):,} rows differ: "
        f"expected {_format_first_rows(missing)}, found {_format_first_rows(extra)}"
    )


def find_tie_boundaries(ascending: list[Row], descending: list[Row]) -> list[int]:
    """Return the end index of each tie group, given one ordered result with its ties broken in both directions."""
    balance, group_ends = dict[Row, int](), []
    for row_count, pair in enumerate(zip(ascending, descending, strict=True), 1):
        for row, step in zip(pair, (1, -1), strict=True):
            if total := balance.pop(row, 0) + step:
                balance[row] = total
        if not balance or row_count == len(ascending):
            group_ends.append(row_count)
    return group_ends


def _iterate_column_orders(
    expected: list[Row], actual: list[Row], column_prefix: list[int], tolerance: float
) -> Iterator[list[Row]]:
    """Yield `actual` under each column order that starts with `column_prefix` and produces the expected rows."""
    expected_prefix = [row[: len(column_prefix) + 1] for row in expected]
    visited_columns = set()
    for column in range(len(actual[0])):
        # Equal columns are tried once, or n columns of NULL would take n! steps.
        if column in column_prefix or (values := tuple(row[column] for row in actual)) in visited_columns:
            continue
        visited_columns.add(values)
        order = [*column_prefix, column]
        rows = [tuple(row[i] for i in order) for row in actual]
        if _are_rows_equal(expected_prefix, rows, tolerance):
            yield from (
                [rows] if len(order) == len(actual[0]) else _iterate_column_orders(expected, actual, order, tolerance)
            )


def _are_rows_equal(expected: list[Row], actual: list[Row], tolerance: float) -> bool:
    """Compare as multisets. Rows are matched pairwise, because rounding would separate floats at a boundary."""
    if Counter(expected) == Counter(actual):
        return True
    unmatched = sorted(actual, key=_get_sort_key)
    for row in sorted(expected, key=_get_sort_key, reverse=True):
        indices = range(len(unmatched) - 1, -1, -1)
        match_index = next(
            (i for i in indices if all(map(_are_values_close, row, unmatched[i], [tolerance] * len(row)))), None
        )
        if match_index is None:
            return False
        del unmatched[match_index]
    return True


def _get_sort_key(row: Row) -> list[tuple[str, Any]]:
    return [("" if isinstance(value, int | float) else type(value).__name__, value) for value in row]


def _are_values_close(first: Any, second: Any, tolerance: float) -> bool:
    if first == second:
        return True
    if not isinstance(first, int | float) or not isinstance(second, int | float):
        return False
    are_integers = first % 1 == 0 and second % 1 == 0  # ids and counts must match exactly
    return not are_integers and math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance)


def _format_first_rows(rows: list[Row]) -> str:
    text = ", ".join(
        f"({', '.join('NULL' if value is None else repr(value)[:60] for value in row)})" for row in rows[:3]
    )
    return text[:200] + ("…" if len(rows) > 3 or len(text) > 200 else "")


def _format_result(rows: list[Row]) -> str:
    return f"{len(rows):,} row{'s' * (len(rows) != 1)} {_format_first_rows(rows)}" if rows else "no rows"
