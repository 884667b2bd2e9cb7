"""Strict JSON parsing, and extracting the text of a JSON output."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

MAX_NESTING_DEPTH = 200
"""A fixed limit, so that a verdict does not depend on the remaining stack depth."""

CODE_FENCE_PATTERN = re.compile(r"(`{3,6}|~{3,6})[ \t]*(?:json)?(.*)\1", re.DOTALL | re.IGNORECASE)

_DEPTH_ERROR = f"it nests more than {MAX_NESTING_DEPTH} levels deep"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def parse_strict_json(text: str) -> Any:
    """Parse `text` as exactly one JSON value, or raise ValueError with the cause.

    Unlike `json.loads`, it rejects NaN, infinities, duplicate keys and lone surrogates.
    """
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"{cause[0].lower()}{cause[1:]} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ValueError(_DEPTH_ERROR) from None
    if text.count("[") + text.count("{") > MAX_NESTING_DEPTH and _compute_depth(value) > MAX_NESTING_DEPTH:
        raise ValueError(_DEPTH_ERROR)
    if _SURROGATE.search(text) and re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise ValueError("a string holds half of a surrogate pair")
    return value


def extract_prose(text: str) -> str:
    """Return the string values of a JSON document, fenced or not. Any other `text` is returned unchanged."""
    document = fence[2] if (fence := CODE_FENCE_PATTERN.fullmatch(text.strip())) else text
    if not re.match(r'\s*(?:\{|\[[\s\[]*["{])', document):
        return text
    try:
        return "\n".join(
            item for level in _iterate_levels(parse_strict_json(document)) for item in level if isinstance(item, str)
        )
    except ValueError:
        return text


def _iterate_levels(value: Any) -> Iterator[list[Any]]:
    level = [value]
    while level:
        yield level
        containers = (item for item in level if isinstance(item, dict | list))
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]


def _compute_depth(value: Any) -> int:
    return sum(any(isinstance(item, dict | list) for item in level) for level in _iterate_levels(value))


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"duplicate key {json.dumps(key[:60], ensure_ascii=False)}")
    return value


def _parse_finite_float(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:30]} is not a finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
)
