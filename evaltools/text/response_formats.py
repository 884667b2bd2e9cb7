"""The wrappers that providers put around a JSON Schema."""

from collections.abc import Mapping
from typing import Any

_WRAPPER_KEYS = {"type", "name", "description", "strict", "schema", "json_schema"}


def unwrap_schema(schema: Any) -> Any:
    """Return the JSON Schema inside a provider's response format; any other value is returned unchanged.

    The formats are `{"name", "schema"}`, `{"type": "json_schema", "json_schema": {...}}`, the Responses API's
    `{"type": "json_schema", "name", "schema"}` alone or under `format`, and `{"type": "json_object"}`.
    """
    if not isinstance(schema, Mapping):
        return schema
    if schema == {"type": "json_object"}:
        return {"type": "object"}
    for key in ("response_format", "text", "format"):
        if schema.keys() == {key} and (inner := unwrap_schema(schema[key])) is not schema[key]:
            return inner
    if schema.keys() <= _WRAPPER_KEYS and schema.get("type", "json_schema") == "json_schema":
        inner = schema.get("schema", schema.get("json_schema"))
        if isinstance(inner, Mapping | bool):
            return unwrap_schema(inner)
    return schema
