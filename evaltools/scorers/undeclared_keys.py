"""Finding the keys of a JSON value that its schema does not declare, which a validator allows by default."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from evaltools.scorers.json_schema import compile_validator, format_json_path
from evaltools.scorers.schema_keywords import SchemaPath
from evaltools.tables import dump_json

Schema = dict[str, Any]


def find_undeclared_key(value: Any, schema: Any) -> str | None:
    """Return the JSON path of the first undeclared key. A nested object without `properties` accepts any key."""
    return next(_iterate_undeclared_keys(value, [schema], schema, ()), None)


def _iterate_undeclared_keys(value: Any, schemas: list[Any], root: Any, path: SchemaPath) -> Iterator[str]:
    if not isinstance(value, dict | list):
        return
    schemas = _expand_applicators(schemas, root)
    if isinstance(value, list):
        for index, item in enumerate(value):
            item_schemas = [_get_item_schema(schema, index) for schema in schemas]
            yield from _iterate_undeclared_keys(item, item_schemas, root, (*path, index))
        return
    additional_schemas = [
        schema[keyword]
        for schema in schemas
        for keyword in ("additionalProperties", "unevaluatedProperties")
        if schema.get(keyword) not in (None, False)
    ]
    is_closed = not additional_schemas and (not path or any(schema.get("properties") for schema in schemas))
    for key, item in value.items():
        key_schemas = [key_schema for schema in schemas for key_schema in _iterate_property_schemas(schema, key)]
        if is_closed and not key_schemas:
            yield format_json_path((*path, key))
        yield from _iterate_undeclared_keys(item, key_schemas or additional_schemas, root, (*path, key))


def _expand_applicators(schemas: list[Any], root: Any) -> list[Schema]:
    """Return `schemas` and all subschemas that apply to the same value."""
    schema_by_id: dict[int, Schema] = {}
    pending = list(schemas)
    while pending:
        if not isinstance(schema := pending.pop(), dict) or id(schema) in schema_by_id:
            continue
        schema_by_id[id(schema)] = schema
        pending += [subschema for keyword in ("allOf", "anyOf", "oneOf") for subschema in schema.get(keyword, [])]
        pending += [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
        if "$ref" in schema:
            pending.append(_resolve_reference(schema["$ref"], root))
    return list(schema_by_id.values())


def _resolve_reference(reference: str, root: Any) -> Any:
    """Resolve a pointer such as `#/$defs/Address`. Any other `reference` gives a schema that accepts any key."""
    base, *segments = unquote(reference).split("/")
    for segment in segments:
        root = root.get(segment.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root if base == "#" and root is not None else {"additionalProperties": True}


def _get_item_schema(schema: Schema, index: int) -> Any:
    items = schema.get("items")
    prefix_items = items if isinstance(items, list) else schema.get("prefixItems", [])
    return prefix_items[index] if index < len(prefix_items) else items


def _iterate_property_schemas(schema: Schema, key: str) -> Iterator[Any]:
    if key in schema.get("properties", {}) or key in schema.get("required", []):
        yield schema.get("properties", {}).get(key, True)
    for pattern, subschema in schema.get("patternProperties", {}).items():
        if compile_validator(dump_json({"pattern": pattern}), "patternProperties").is_valid(key):
            yield subschema
