"""Detecting JSON that a validator accepts as a schema although it checks less than its author meant.

Validators ignore unknown keywords, so an example such as `{"name": "string"}` would pass every value.
"""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

SchemaPath = tuple[str | int, ...]

_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_APPLICATORS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
}
_CONSTRAINTS = {
    *_APPLICATORS,
    *(_SCHEMA_MAPS - {"$defs", "definitions"}),
    *("$ref", "$dynamicRef", "$recursiveRef", "type", "enum", "const", "required", "dependentRequired", "pattern"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties", "maxProperties"),
}
_IDENTIFIERS = {"$schema", "$id", "$comment", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}
_FORMATS = {"format", "contentEncoding", "contentMediaType", "contentSchema"}
_KEYWORDS = {
    *_CONSTRAINTS,
    *_IDENTIFIERS,
    *_FORMATS,
    *("$defs", "definitions", "id", "title", "description", "default", "examples", "deprecated"),
    *("readOnly", "writeOnly"),
    # Annotations of OpenAPI, function-calling datasets and editors.
    *("example", "nullable", "optional", "discriminator", "externalDocs", "xml", "propertyOrdering"),
    "markdownDescription",
}
_TYPE_NAMES = (
    *("object", "array", "string", "number", "integer", "boolean"),
    *("dict", "list", "str", "float", "int", "bool"),
)
_HINT = 'declare fields as in {"type": "object", "properties": {"name": {"type": "string"}}}, or use {} for any JSON'


def find_keyword_error(schema: Any) -> tuple[SchemaPath, str] | None:
    """Return the path of the first subschema that is an example or has a misspelled keyword, and its message."""
    subschemas = list(_iterate_subschemas(schema, ()))
    # A `$ref` may point into any key, which makes that key a container of definitions.
    referenced_keys = {key for _, subschema in subschemas for key in str(subschema.get("$ref", "")).split("/")[1:]}
    for path, subschema in subschemas:
        if message := _describe_keyword_error(subschema, referenced_keys, is_root=not path):
            return path, message
    return None


def _iterate_subschemas(schema: Any, path: SchemaPath) -> Iterator[tuple[SchemaPath, dict[str, Any]]]:
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from _iterate_subschemas(item, (*path, index))
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            if keyword in _APPLICATORS:
                yield from _iterate_subschemas(value, (*path, keyword))
            elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
                for name, subschema in value.items():
                    yield from _iterate_subschemas(subschema, (*path, keyword, name))


def _describe_keyword_error(schema: dict[str, Any], referenced_keys: set[str], is_root: bool) -> str | None:
    has_constraint = not _CONSTRAINTS.isdisjoint(schema)
    # Elsewhere, a value such as "int" belongs to a vendor keyword such as `bsonType`.
    may_declare_fields = not has_constraint or (schema.get("type") == "object" and "properties" not in schema)
    may_have_extensions = has_constraint or (not is_root and "description" in schema)
    for key, value in schema.items():
        if key in _KEYWORDS or key in referenced_keys or key.startswith("x-"):
            continue
        problem = f"{_quote_key(key)} is not a JSON Schema keyword, so it constrains nothing"
        if keyword := _find_similar_keyword(key):
            return f'{problem}; did you mean "{keyword}"? Otherwise {_HINT}'
        if not may_have_extensions or (may_declare_fields and _is_field_declaration(value)):
            return f"{problem}; {_HINT}"
    if has_constraint or not (annotations := [key for key in schema if key not in _IDENTIFIERS]):
        return None
    # A property may accept any value and still have a description or a default.
    has_type_name = any(schema[key] in _TYPE_NAMES for key in annotations if key not in ("default", "example"))
    if has_type_name or (is_root and _FORMATS.isdisjoint(schema)):
        return f"{_quote_key(annotations[0])} is only an annotation, and no keyword constrains the value; {_HINT}"
    return None


def _is_field_declaration(value: Any) -> bool:
    """Whether `value` is like `"string"`, `["string"]`, `{"type": "string"}` or `{"city": "string"}`."""
    if isinstance(value, dict | list):
        return any(map(_is_field_declaration, value.values() if isinstance(value, dict) else value))
    return value in _TYPE_NAMES


@lru_cache(1024)
def _find_similar_keyword(key: str) -> str | None:
    keywords = {keyword.lower(): keyword for keyword in _CONSTRAINTS}
    folded_key = key.lower().replace("_", "")
    matches = get_close_matches(folded_key, keywords, n=1, cutoff=0.84)
    # A word before a correctly spelled keyword makes a vendor keyword: `formatExclusiveMinimum`, `allRequired`.
    return keywords[matches[0]] if matches and not folded_key[3:].endswith(matches[0]) else None


def _quote_key(key: str) -> str:
    return json.dumps(key[:60], ensure_ascii=False)
