"""Comparing two JSON values field by field.

A field is a scalar, an empty object, or an array without objects. An array of objects has the fields of each item.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple

from evaltools.text import strict_json

JsonPath = tuple[str | int, ...]


class Absent(Enum):
    """The value of a field that one side does not have. It differs from null."""

    FIELD = "absent"


class UntypedText(str):
    """An item of a list in a table cell, whose JSON type was lost: "7" stands for both `7` and `"7"`."""

    __slots__ = ()


class FieldComparison(NamedTuple):
    path: JsonPath
    expected: Any
    actual: Any
    is_match: bool


@dataclass(frozen=True)
class JsonComparator:
    """The settings of a comparison; see the `json_match` scorer."""

    ignore_order: bool = False
    ignore_case: bool = False
    ignore_extra_fields: bool = False
    tolerance: float = 0.0

    def compare_fields(self, expected: Any, actual: Any, path: JsonPath = ()) -> list[FieldComparison]:
        """Return a comparison for each field of `expected` in document order, and for each extra key or item."""
        if isinstance(expected, dict) and (expected or isinstance(actual, dict)):
            members = actual if isinstance(actual, dict) else {}
            fields = [
                field
                for key, value in expected.items()
                for field in self.compare_fields(value, members.get(key, Absent.FIELD), (*path, key))
            ]
            extra_keys = [] if self.ignore_extra_fields else [key for key in members if key not in expected]
            return (fields or [FieldComparison(path, expected, actual, True)]) + [
                FieldComparison((*path, key), Absent.FIELD, members[key], False) for key in extra_keys
            ]
        if not isinstance(expected, list):
            return [FieldComparison(path, expected, actual, self._are_scalars_equal(expected, actual))]
        fields = self._compare_items(expected, actual if isinstance(actual, list) else [], path)
        if any(isinstance(item, dict) for item in expected):
            return fields
        is_match = isinstance(actual, list) and all(field.is_match for field in fields)
        return [FieldComparison(path, expected, actual, is_match)]

    def _compare_items(self, expected: list[Any], actual: list[Any], path: JsonPath) -> list[FieldComparison]:
        cache: dict[tuple[int, int | None], list[FieldComparison]] = {}

        def compare_pair(index: int, actual_index: int | None) -> list[FieldComparison]:
            if (index, actual_index) not in cache:
                item = Absent.FIELD if actual_index is None else actual[actual_index]
                cache[index, actual_index] = self.compare_fields(expected[index], item, (*path, index))
            return cache[index, actual_index]

        if not self.ignore_order:
            pairing = {index: index for index in range(min(len(expected), len(actual)))}
        else:
            # With a tolerance or extra fields, an identical item may be the only match for another item.
            is_transitive = not (self.tolerance or self.ignore_extra_fields)
            pairing = _pair_identical_items(expected, actual) if is_transitive else {}
            rows = sorted(set(range(len(expected))) - pairing.keys())
            columns = sorted(set(range(len(actual))) - set(pairing.values()))
            costs = [[_compute_cost(compare_pair(row, column)) for column in columns] for row in rows]
            pairing |= {rows[row]: columns[column] for row, column in _solve_assignment(costs)}
        fields = [field for index in range(len(expected)) for field in compare_pair(index, pairing.get(index))]
        extra_indices = sorted(set(range(len(actual))) - set(pairing.values()))
        return fields + [FieldComparison((*path, index), Absent.FIELD, actual[index], False) for index in extra_indices]

    def _are_scalars_equal(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, str) and isinstance(actual, str):
            return expected == actual or (self.ignore_case and expected.casefold() == actual.casefold())
        if isinstance(expected, UntypedText):
            try:
                expected = strict_json.parse_strict_json(expected)
            except ValueError:
                return False
        if type(expected) in (int, float) and type(actual) in (int, float):
            # Through decimal text, so that 1.1 is within 0.1 of 1.0.
            return bool(expected == actual) or (
                abs(Fraction(repr(expected)) - Fraction(repr(actual))) <= Fraction(repr(self.tolerance))
            )
        return expected is actual


def _pair_identical_items(expected: list[Any], actual: list[Any]) -> dict[int, int]:
    indices_by_text = defaultdict(list)
    for index, item in enumerate(actual):
        indices_by_text[json.dumps(item, sort_keys=True)].append(index)
    matches = (indices_by_text[json.dumps(item, sort_keys=True)] for item in expected)
    return {index: indices.pop() for index, indices in enumerate(matches) if indices}


def _compute_cost(fields: Sequence[FieldComparison]) -> float:
    """Prefer more matching fields, and then fewer other fields."""
    match_count = sum(field.is_match for field in fields)
    return (len(fields) - match_count) / 1e6 - match_count


def _solve_assignment(costs: list[list[float]]) -> Iterator[tuple[int, int]]:
    if costs and costs[0]:
        from scipy.optimize import linear_sum_assignment

        yield from zip(*(indices.tolist() for indices in linear_sum_assignment(costs)), strict=True)


def are_json_values_equal(expected: Any, actual: Any) -> bool:
    """Return whether two parsed values are equal: key order is ignored, 1 equals 1.0, and `true` is not 1."""
    return all(field.is_match for field in JsonComparator().compare_fields(expected, actual))


def parse_json_container(text: str) -> dict[str, Any] | list[Any] | None:
    """Return the object or array that is all of `text`, apart from one code fence; None for any other text."""
    document = fence[2].strip() if (fence := strict_json.CODE_FENCE_PATTERN.fullmatch(text.strip())) else text.strip()
    try:
        return strict_json.parse_strict_json(document) if document.startswith(("{", "[")) else None
    except ValueError:
        return None


def format_path(path: JsonPath, has_indices: bool = True) -> str:
    """Return `items[0].name`, or `items[].name` without indices. The root is `$`."""

    def format_segment(segment: str | int) -> str:
        if isinstance(segment, int):
            return f"[{segment}]" if has_indices else "[]"
        is_plain = re.fullmatch(r'[^.\[\]"*$]+', segment)
        return f".{segment}" if is_plain else f"[{json.dumps(segment, ensure_ascii=False)}]"

    return "".join(map(format_segment, path)).removeprefix(".") or "$"
