"""Reducing a JSON Schema to the subset that Anthropic's structured outputs accept, as Anthropic's SDK does."""

from typing import Any

from evaltools.tables import Row, to_list

_STRING_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_COMBINATORS = {"anyOf": "anyOf", "oneOf": "anyOf", "allOf": "allOf"}


def transform_schema(schema: Any) -> Any:
    """Return `schema` with closed objects, and with unsupported keywords such as `minimum` moved to `description`."""
    if not isinstance(schema, dict):
        return schema
    remaining = dict(schema)
    result: Row = {
        name: _transform_values(remaining.pop(name)) for name in ("$defs", "definitions") if name in remaining
    }
    if "$ref" in remaining:
        return result | {name: remaining[name] for name in ("$ref", "description") if name in remaining}
    schema_type = remaining.pop("type", None)
    literals = {
        name: remaining.pop(name)
        for name, values in (("enum", schema.get("enum")), ("const", [schema.get("const")]))
        if name in schema and values and not any(isinstance(value, dict | list) for value in values)
    }
    result |= literals
    if combinator := next((name for name in _COMBINATORS if name in remaining), None):
        result[_COMBINATORS[combinator]] = list(map(transform_schema, remaining.pop(combinator)))
    elif schema_type and not literals:
        result["type"] = schema_type
    result |= {name: remaining.pop(name) for name in ("description", "title") if name in remaining}
    result |= _pop_supported_keywords(remaining, [] if literals else to_list(schema_type))
    if remaining:
        names = sorted(remaining, key=lambda name: name in ("format", "minItems"))  # the SDK's order
        constraints = "{" + ", ".join(f"{name}: {remaining[name]}" for name in names) + "}"
        result["description"] = f"{result['description']}\n\n{constraints}" if "description" in result else constraints
    return result


def _pop_supported_keywords(schema: Row, types: list[str]) -> Row:
    """Remove from `schema` the keywords that are supported for `types`, and return them transformed."""
    keywords: Row = {}
    if "object" in types:
        schema.pop("additionalProperties", None)
        keywords = {"properties": _transform_values(schema.pop("properties", {})), "additionalProperties": False}
        if "required" in schema:
            keywords["required"] = schema.pop("required")
    if "string" in types and schema.get("format") in _STRING_FORMATS:
        keywords["format"] = schema.pop("format")
    if "array" in types and "items" in schema:
        keywords["items"] = transform_schema(schema.pop("items"))
    if "array" in types and schema.get("minItems") in (0, 1):
        keywords["minItems"] = schema.pop("minItems")
    return keywords


def _transform_values(schemas_by_name: Row) -> Row:
    return {name: transform_schema(schema) for name, schema in schemas_by_name.items()}
