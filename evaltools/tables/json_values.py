"""Serializing cell values as JSON."""

import json
from collections.abc import Mapping, Set
from typing import Any

MAX_NESTING_DEPTH = 200
"""The maximum depth of lists and objects in a cell."""
_CONTAINER_TYPES = (dict, list)


def convert_to_json_type(value: Any) -> Any:
    """Convert a mapping to a dict, a set or an array to a list, and any other object to a string."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else str(value)


_ENCODERS = {
    sort_keys: json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=convert_to_json_type
    )
    for sort_keys in (False, True)
}


def dump_json(value: Any, sort_keys: bool = False) -> str:
    """Return compact JSON. Arrays become lists; dates and other objects become strings."""
    return _ENCODERS[sort_keys].encode(value)


def dump_depth_limited_json(value: Any) -> str:
    """Return `dump_json(value)`, or raise RecursionError if `value` exceeds `MAX_NESTING_DEPTH`."""
    if exceeds_max_depth(value):
        raise RecursionError
    return dump_json(value)


def exceeds_max_depth(value: Any) -> bool:
    """Return whether lists and dicts in `value` nest deeper than `MAX_NESTING_DEPTH`."""
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        level = [
            child
            for item in level
            if isinstance(item, _CONTAINER_TYPES)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True
