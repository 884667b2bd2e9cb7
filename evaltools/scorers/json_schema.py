"""JSON Schema validation that opens no URL and no file."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from evaltools.scorers.reasons import quote_text
from evaltools.scorers.schema_keywords import find_keyword_error
from evaltools.scorers.score import UnscorableError
from evaltools.tables import dump_json
from evaltools.text.response_formats import unwrap_schema

_TYPE_NAMES = "object, array, string, number, integer, boolean or null"


def compile_validator(schema: str, subject: str, formats: bool = False) -> Any:
    """Return the validator for the JSON text `schema`. An invalid schema raises UnscorableError naming `subject`."""
    validator = _try_compile_validator(schema, formats)
    if isinstance(validator, str):
        raise UnscorableError(f"{subject} {validator}")
    return validator


@lru_cache(maxsize=2048)
def _try_compile_validator(schema: str, formats: bool) -> Any:
    """Return a validator, or an error message if `schema` is invalid, so that both are cached."""
    import jsonschema_rs

    try:
        document = unwrap_schema(json.loads(schema))
        if keyword_error := find_keyword_error(document):
            error_path, message = keyword_error
            return f"is not a usable JSON Schema at {format_json_path(error_path)}: {message}"
        return jsonschema_rs.validator_for(document, offline=True, validate_formats=formats or None)
    except jsonschema_rs.ValidationError as error:
        cause, path = error.message[:200], error.instance_path
        if error.kind.name == "$ref":
            cause = cause.partition(" and retrieving")[0].replace("present in a registry", "in the schema")
            return f"has a reference that cannot be followed ({cause}); nothing is fetched, so define it under $defs"
        if path[-1:] == ["type"]:
            cause = f"{format_json_value(error.instance)} is no type; use {_TYPE_NAMES}"
        return f"is not a valid JSON Schema at {format_json_path(path)}: {cause}"
    except (ValueError, RecursionError) as error:
        return f"is not a valid JSON Schema: {error}"


def find_schema_violation(validator: Any, value: Any) -> str | None:
    """Describe the first constraint that `value` violates, with its path; None if it is valid."""
    import jsonschema_rs

    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        keyword = str(error.kind.name).replace("falseSchema", "false")
        # The message starts with the entire value, which may be huge, and ends with what was expected.
        message = error.message if len(error.message) <= 240 else f"{error.message[:100]}…{error.message[-140:]}"
        return f"{quote_text(keyword)} fails at {format_json_path(error.instance_path)}: {message}"
    return None


def format_json_path(path: Sequence[str | int]) -> str:
    """Format `path` as in `$.items[0].price`."""
    segments = (
        f".{key[:60]}" if isinstance(key, str) and key.isidentifier() else f"[{format_json_value(key)}]" for key in path
    )
    return "$" + "".join(segments)


def format_json_value(value: Any, max_length: int = 160) -> str:
    """Serialize `value` for a reason, truncated to `max_length` characters."""
    text = dump_json(value)
    return text if len(text) <= max_length else f"{text[:max_length]}…"
