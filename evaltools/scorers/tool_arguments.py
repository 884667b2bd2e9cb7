"""Comparing a call's arguments with expected ones, which may hold `$any_of`, `$optional`, `$pattern` and `$any`."""

import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl
import regex
from rapidfuzz.distance import OSA

from evaltools.errors import InputError
from evaltools.scorers.json_schema import format_json_value
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.reasons import quote_text
from evaltools.tables import Row, dump_json
from evaltools.text import strict_json

ABSENT: Any = object()
"""Stands for an omitted argument."""

_OPERATORS = ("$any_of", "$optional", "$pattern", "$any")
_THOUSANDS_SEPARATOR = regex.compile(r"(?<=(?<![\d.,])\d{1,3}(?:,\d{3})*),(?=\d{3}(?!\d))")
# Numbers keep their sign and decimal point, and stay apart: "-5" is not "5", and "1-12" is not "11-2".
_TOKEN = regex.compile(r"(?:(?<![\w)]\s*)-)?(?:\d+(?:\.\d+)*|(?<![\w.])\.\d+)|[%#]|[^\p{P}\s^`\d]+")


class Difference(NamedTuple):
    """The first value that does not match, at a JSON path such as `$.flights[1].date`."""

    path: str
    expected: Any
    actual: Any


def parse_arguments(call: Row) -> dict[str, Any]:
    """Return the arguments of `call`, given as an object or as JSON text; raise ValueError if they are no object."""
    text = call["arguments"] if isinstance(call["arguments"], str) else dump_json(call["arguments"])
    try:
        value = strict_json.parse_strict_json(text)
    except ValueError as error:
        raise ValueError(f"expected JSON arguments for {call['name']} ({error}); found {quote_text(text)}") from None
    if not isinstance(value, dict):
        raise ValueError(f"expected an object as the arguments of {call['name']}; found {format_json_value(value)}")
    return value


def _get_operator(expected: Any) -> str | None:
    if type(expected) is dict and len(expected) == 1 and (key := next(iter(expected))) in _OPERATORS:
        return str(key)
    return None


def validate_matchers(expected: Any) -> None:
    """Raise ValueError if a matcher in `expected` is malformed. Other `$` keys, such as `$gt`, are literal."""
    if isinstance(expected, dict):
        for key, operand in expected.items():
            if key.startswith("$"):
                _validate_operator(key, operand, len(expected))
    for item in expected.values() if isinstance(expected, dict) else expected:
        if isinstance(item, dict | list):
            validate_matchers(item)


def _validate_operator(key: str, operand: Any, key_count: int) -> None:
    if key not in _OPERATORS:
        if name := next((name for name in _OPERATORS if OSA.distance(key.lower(), name) <= 1 and key != "$and"), None):
            raise ValueError(f'"{key}" is no matcher; use "{name}"')
    elif key_count > 1:
        raise ValueError(f'"{key}" must be the only key of its object')
    elif key == "$any_of" and not (isinstance(operand, list) and operand):
        raise ValueError(f'"$any_of" needs a list of accepted values, got {format_json_value(operand)}')
    elif key == "$any" and operand is not True:
        raise ValueError(f'"$any" needs true, got {format_json_value(operand)}')
    elif key == "$pattern":
        if not isinstance(operand, str):
            raise ValueError(f'"$pattern" needs a regular expression, got {format_json_value(operand)}')
        if message := _find_pattern_error(operand):
            raise ValueError(message)


@lru_cache(maxsize=1024)
def _find_pattern_error(pattern: str) -> str | None:
    try:
        validate_regex(pattern, '"$pattern"')
    except InputError as error:
        return str(error)
    return None


def search_pattern(pattern: str, text: str) -> bool:
    """Return whether a user's `pattern` is found in `text`, on polars' linear-time engine."""
    return bool(pl.Series([text]).str.contains(pattern)[0])


@lru_cache(maxsize=65536)
def normalize_argument(text: str) -> str:
    """Return `text` without case, spaces and punctuation. A text that has nothing else is returned as it is."""
    folded = _THOUSANDS_SEPARATOR.sub("", unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-"))
    tokens = _TOKEN.findall(folded)
    return "".join(f"\0{token}\0" if token[-1].isdecimal() else token for token in tokens) or text


def find_difference(expected: Any, actual: Any, normalize: bool, path: str = "$") -> Difference | None:
    """Return the first difference between two JSON values. 1 equals 1.0, but true is not 1."""
    operator = _get_operator(expected)
    if operator == "$optional":
        return None if actual is ABSENT else find_difference(expected[operator], actual, normalize, path)
    if operator == "$any_of":
        differences = [find_difference(option, actual, normalize, path) for option in expected[operator]]
        if not all(differences) or len(differences) == 1:
            return differences[0] if all(differences) else None
        is_match = False
    elif operator == "$pattern":
        is_match = isinstance(actual, str) and search_pattern(expected[operator], actual)
    elif operator == "$any":
        is_match = actual is not ABSENT
    elif isinstance(expected, dict) and isinstance(actual, dict):
        return next(iter_argument_differences(expected, actual, {}, normalize, path), None)
    elif isinstance(expected, list) and isinstance(actual, list):
        return _find_list_difference(expected, actual, normalize, path)
    elif normalize and isinstance(expected, str) and isinstance(actual, str):
        is_match = expected == actual or normalize_argument(expected) == normalize_argument(actual)
    else:
        is_match = expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    return None if is_match else Difference(path, expected, actual)


def iter_argument_differences(
    expected: Row, actual: Row, defaults: Mapping[str, Any], normalize: bool, path: str = "$"
) -> Iterator[Difference]:
    """Yield a difference for each argument that has one. An omitted argument has its value in `defaults`."""
    if operator := _get_operator(expected):
        options = {"$any_of": expected[operator], "$optional": [expected[operator], {}]}.get(operator, [])
        for option in options:
            if isinstance(option, dict) and not any(iter_argument_differences(option, actual, defaults, normalize)):
                return
        yield from filter(None, [find_difference(expected, actual, normalize, path)])
        return
    for key in expected | actual:
        expected_value, actual_value = expected.get(key, ABSENT), actual.get(key, ABSENT)
        difference = find_difference(expected_value, actual_value, normalize, f"{path}.{key}")
        if difference and not (
            key in defaults and _matches_default(expected_value, actual_value, defaults[key], normalize)
        ):
            yield difference


def _matches_default(expected: Any, actual: Any, default: Any, normalize: bool) -> bool:
    if actual is ABSENT:
        return not find_difference(expected, default, normalize)
    return _is_optional(expected) and not find_difference(default, actual, normalize)


def _is_optional(expected: Any) -> bool:
    return not find_difference(expected, ABSENT, False)


def _find_list_difference(expected: list[Any], actual: list[Any], normalize: bool, path: str) -> Difference | None:
    if len(expected) == len(actual):
        pairs = enumerate(zip(expected, actual, strict=True))
        return next(
            filter(None, (find_difference(*pair, normalize, f"{path}[{index}]") for index, pair in pairs)), None
        )
    # Each count is a number of leading items of `actual` that the expected items so far can account for.
    counts = {0}
    for item in expected:
        matched = {n + 1 for n in counts if n < len(actual) and not find_difference(item, actual[n], normalize)}
        counts = matched | counts if _is_optional(item) else matched
    return None if len(actual) in counts else Difference(path, expected, actual)


def format_difference(difference: Difference) -> str:
    """Return what was expected and what was found, for a failure reason."""
    expected, actual = (
        "no such argument" if value is ABSENT else format_json_value(value)
        for value in (difference.expected, difference.actual)
    )
    return f"at {difference.path} expected {expected}; found {actual}"


def build_example_calls(expected_calls: list[Row]) -> list[Row] | None:
    """Return calls in one step that match `expected_calls`; None if they hold a `$pattern` or an `$any`."""

    def build_example(expected: Any) -> Any:
        if operator := _get_operator(expected):
            if operator in ("$pattern", "$any"):
                raise LookupError(operator)
            return build_example(expected[operator] if operator == "$optional" else expected[operator][0])
        if isinstance(expected, dict):
            return {key: build_example(item) for key, item in expected.items()}
        return list(map(build_example, expected)) if isinstance(expected, list) else expected

    def build_arguments(call: Row) -> Any:
        try:
            return build_example(parse_arguments(call))
        except (ValueError, TypeError):  # `faults` reports it
            return call["arguments"]

    try:
        return [{"name": call["name"], "arguments": build_arguments(call), "step": 1} for call in expected_calls]
    except LookupError:
        return None
