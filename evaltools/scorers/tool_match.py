"""The `tool_match` check: whether the tool calls are the expected ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl

from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.scorers import tool_arguments
from evaltools.scorers.base import Scorer
from evaltools.scorers.json_schema import format_json_value
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.score import PASS, Score, UnscorableError
from evaltools.scorers.tool_arguments import Difference
from evaltools.scorers.tool_pairing import CallKey, assign_calls
from evaltools.scorers.tools import format_call_location
from evaltools.tables import Row, dump_json
from evaltools.tables.records import decode_column
from evaltools.text.response_formats import unwrap_schema


class _Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    location: str = ""
    parse_error: str | None = None

    def __str__(self) -> str:
        return f"{self.name}({'…' if self.parse_error else format_json_value(self.arguments)})"


@dataclass(frozen=True, kw_only=True)
class ToolMatch(Scorer):
    """Check that the calls are those of `expected_tool_calls`.

    Arguments are compared as JSON values, and omitting a parameter equals passing its `default` in `tools`.
    An expected value may be ``{"$any_of": [...]}``, ``{"$optional": value}``, ``{"$pattern": regex}`` or
    ``{"$any": true}``, at any depth. An empty list expects no call. "NYC" fails for "New York".

    Parameters
    ----------
    mode : {"exact", "subset", "subsequence"}, default "exact"
        Whether no other call is allowed, other calls are allowed, or other calls are allowed and the expected ones
        must be in order.
    ordered : bool, default False
        Whether the calls must also be in the expected order.
    tool_names : list of str, optional
        Compare only the calls to these tools, on both sides.
    normalize_strings : bool, default False
        Ignore case, spaces and punctuation in strings. Signs and decimal points still count.
    ignore_errors : bool, default False
        Leave out the calls whose result was an error.
    error_pattern : str, optional
        Also leave out the calls in whose result this regular expression is found.

    Examples
    --------
    >>> case = {"expected_tool_calls": [{"name": "add", "arguments": {"x": {"$any_of": [1, 2]}}}]}
    >>> et.scorers.get("tool_match")(case, {"tool_calls": [{"name": "add", "arguments": '{"x": 1.0}'}]}).passed
    True
    """

    mode: Literal["exact", "subset", "subsequence"] = "exact"
    ordered: bool = False
    tool_names: Sequence[str] | None = None
    normalize_strings: bool = False
    ignore_errors: bool = False
    error_pattern: str | None = None

    kind: ClassVar[str] = "tool_match"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("expected_tool_calls",)
    row_columns: ClassVar[tuple[str, ...]] = ("tools", "expected_tool_calls", "tool_calls")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tool_names is not None:
            if not self.tool_names:
                raise InputError("scorer tool_match: tool_names is empty, so every output would pass; name a tool")
            self._set_fields(tool_names=sorted(set(self.tool_names)))
        if self.error_pattern is not None:
            validate_regex(self.error_pattern, "scorer tool_match")

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*super().get_used_columns(columns), *({"tools"} & set(columns))]))

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        # A misspelled name would exempt that tool's calls from the check.
        if self.tool_names:
            names = {name: _collect_tool_names(cases, name) for name in ("tools", "expected_tool_calls")}
            known_names = sorted(names["tools"] | names["expected_tool_calls"])
            for name in sorted(set(self.tool_names).difference(known_names)):
                if get_close_matches(name, set(known_names).difference(self.tool_names), cutoff=0.9):
                    raise make_unknown_name_error("tool in the tool_names of tool_match,", name, known_names)
        return self

    def score_row(self, case: Row, result: Row) -> Score:
        expected = [call for call in _parse_expected_calls(case) if self._is_selected(call.name)]
        calls = result.get("tool_calls") or []
        actual = [
            _parse_actual_call(call, format_call_location(calls, index))
            for index, call in enumerate(calls)
            if self._is_selected(call["name"]) and not self._is_ignored_error(call)
        ]
        comparer = _CallComparer(case.get("tools") or [], self.normalize_strings)
        if len(expected) == len(actual) and all(map(comparer.is_match, expected, actual)):
            return PASS
        if self.mode == "exact" and self.ordered:
            reason: str | None = comparer.explain_sequence(expected, actual)
        elif self.mode == "subsequence" or self.ordered:
            reason = comparer.explain_subsequence(expected, actual)
        else:
            reason = comparer.explain_assignment(expected, actual, allow_extra=self.mode == "subset")
        if reason is None:
            return PASS
        if len(actual) < len(calls):
            reason += f" ({len(calls) - len(actual)} of {len(calls)} calls left out)"
        return Score(0.0, False, reason)

    def faults(self, case: Row) -> list[str]:
        try:
            _parse_expected_calls(case)
        except UnscorableError as error:
            return [str(error)]
        return []

    def _is_selected(self, name: str) -> bool:
        return self.tool_names is None or name in self.tool_names

    def _is_ignored_error(self, call: Row) -> bool:
        if self.ignore_errors and call.get("is_error"):
            return True
        if self.error_pattern is None or (result := call.get("result")) is None:
            return False
        return tool_arguments.search_pattern(
            self.error_pattern, result if isinstance(result, str) else dump_json(result)
        )


def _collect_tool_names(cases: pl.DataFrame, column: str) -> set[str]:
    cells = decode_column(cases[column].drop_nulls().unique()) if column in cases.columns else []
    return {item["name"] for items in cells for item in items}


def _parse_expected_calls(case: Row) -> list[_Call]:
    try:
        calls = [_Call(call["name"], tool_arguments.parse_arguments(call)) for call in case["expected_tool_calls"]]
        tool_arguments.validate_matchers([call.arguments for call in calls])
    except ValueError as error:
        raise UnscorableError(f"expected_tool_calls is broken: {error}") from None
    return calls


def _parse_actual_call(call: Row, location: str) -> _Call:
    try:
        return _Call(call["name"], tool_arguments.parse_arguments(call), location)
    except ValueError as error:
        return _Call(call["name"], {}, location, str(error))


class _CallComparer:
    """Compares the calls of one output. An `explain_*` method returns the failure reason, or None for a pass."""

    def __init__(self, tools: list[Row], normalize: bool) -> None:
        self.defaults_by_name = {tool["name"]: _get_default_arguments(tool) for tool in reversed(tools)}
        self.normalize = normalize

    def is_match(self, expected: _Call, actual: _Call) -> bool:
        return expected.name == actual.name and not actual.parse_error and not any(self._compare(expected, actual))

    def explain_assignment(self, expected: list[_Call], actual: list[_Call], allow_extra: bool) -> str | None:
        expected_keys, actual_keys = (
            [CallKey(call.name, dump_json(call.arguments, sort_keys=True)) for call in calls]
            for calls in (expected, actual)
        )
        assignment = assign_calls(expected_keys, actual_keys, lambda i, j: self.is_match(expected[i], actual[j]))
        paired_indices = set(assignment.values())
        missing = [call for index, call in enumerate(expected) if index not in paired_indices]
        extra = [call for index, call in enumerate(actual) if index not in assignment]
        no_call = "no other call" if assignment else "no call"
        if allow_extra or not extra:
            return self._explain_missing(missing, extra, no_call) if missing else None
        if namesakes := [call for call in missing if call.name == extra[0].name]:
            return self._explain_pair(
                min(namesakes, key=lambda call: self._count_differences(call, extra[0])), extra[0]
            )
        extra_names = {call.name for call in extra}
        uncalled = [call for call in missing if call.name not in extra_names]
        expected_text = _format_calls(uncalled) or ("no such call" if missing else no_call)
        return f"{extra[0].location}expected {expected_text}; found {_format_calls(extra)}"

    def explain_sequence(self, expected: list[_Call], actual: list[_Call]) -> str:
        for index, (expected_call, actual_call) in enumerate(zip(expected, actual, strict=False)):
            if not self.is_match(expected_call, actual_call):
                if any(self.is_match(call, actual_call) for call in expected[index + 1 :]):
                    return f"{actual_call.location}expected {expected_call} next in the order; found {actual_call}"
                return self._explain_pair(expected_call, actual_call)
        no_call = "no other call" if expected and actual else "no call"
        if extra := actual[len(expected) :]:
            return f"{extra[0].location}expected {no_call}; found {_format_calls(extra)}"
        return f"expected {_format_calls(expected[len(actual) :])}; found {no_call}"

    def explain_subsequence(self, expected: list[_Call], actual: list[_Call]) -> str | None:
        # Taking the earliest match is optimal, since it leaves the most calls for the rest.
        start, skipped = 0, list[_Call]()
        for number, call in enumerate(expected):
            index = next((index for index in range(start, len(actual)) if self.is_match(call, actual[index])), None)
            if index is None:
                if early_call := next((other for other in skipped if self.is_match(call, other)), None):
                    return f"{early_call.location}expected the order {expected[number - 1]}, {call}; found it reversed"
                return self._explain_missing([call], actual[start:], "no other call" if start else "no call")
            skipped += actual[start:index]
            start = index + 1
        return None

    def _explain_missing(self, missing: list[_Call], unpaired: list[_Call], no_call: str) -> str:
        if namesakes := [call for call in unpaired if call.name == missing[0].name]:
            closest = min(namesakes, key=lambda call: self._count_differences(missing[0], call))
            return self._explain_pair(missing[0], closest)
        return f"expected {_format_calls(missing)}; found {f'no call to {missing[0].name}' if unpaired else no_call}"

    def _explain_pair(self, expected: _Call, actual: _Call) -> str:
        if expected.name != actual.name:
            return f"{actual.location}expected {expected}; found {actual}"
        if actual.parse_error:
            return actual.location + actual.parse_error
        return (
            f"{actual.location}{actual.name} {tool_arguments.format_difference(next(self._compare(expected, actual)))}"
        )

    def _count_differences(self, expected: _Call, actual: _Call) -> int:
        return sum(1 for _ in self._compare(expected, actual))

    def _compare(self, expected: _Call, actual: _Call) -> Iterator[Difference]:
        defaults = self.defaults_by_name.get(actual.name, {})
        return tool_arguments.iter_argument_differences(expected.arguments, actual.arguments, defaults, self.normalize)


def _get_default_arguments(tool: Row) -> dict[str, Any]:
    """Return the defaults of the optional parameters of `tool`."""
    schema = unwrap_schema(tool["parameters"])
    if not isinstance(schema, dict) or not isinstance(schema.get("properties"), dict):
        return {}
    return {
        key: subschema["default"]
        for key, subschema in schema["properties"].items()
        if isinstance(subschema, dict) and "default" in subschema and key not in schema.get("required", [])
    }


def _format_calls(calls: list[_Call]) -> str:
    return format_truncated_list(list(map(str, calls)), 3)
