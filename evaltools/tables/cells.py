"""Scalar parsers: the value of one cell.

Each returns None for an unset cell, and raises ValueError with a hint for an invalid one. The column parsers in
`parsers` have vectorized fast paths, and call these for all other cells.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Set
from typing import Any

from evaltools.errors import format_alternatives
from evaltools.tables.json_values import convert_to_json_type, dump_depth_limited_json, dump_json
from evaltools.tables.python_literals import is_collection_literal

CellParser = Callable[[Any], Any]

WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""What polars strips. `str.strip` also strips U+001C to U+001F."""
MISSING_NUMBER_PATTERN = "^(?i:nan|n/?a|null|none|-)$"
AMBIGUOUS_COMMA_PATTERN = r"^[1-9]\d{0,2},\d{3}$"
AMBIGUOUS_COMMA_HINT = "its comma could mark decimals or thousands; use a point or none"
INVALID_FLOAT_HINT = "use a number from 0, with no unit"
OBJECT_LIST_PREFIX = r"^\s*\[\s*\{"
JSON_ARRAY_PREFIX = r'^\s*\[\s*["\]]'

_SURROGATE = re.compile("[\ud800-\udfff]")
_FLOAT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_INT64_LIMIT = 2**63


def is_unset(value: Any) -> bool:
    """Return whether `value` is None or NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_object_list(value: Any) -> bool:
    """Return whether `value` is a list of one or more dicts."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def replace_surrogates(text: str) -> str:
    """Replace each unpaired surrogate, left by an output truncated inside an emoji, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse_verbatim_text(value: Any) -> str | None:
    """Parse any value as text, blank or not."""
    if isinstance(value, str):
        return replace_surrogates(str.__str__(value))  # the content of a subclass, as a plain str
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if is_unset(value):
        return None
    if isinstance(value, float) and value.is_integer():  # a missing value turns a frame's integers into floats
        return str(int(value))
    is_json_type = isinstance(value, bool | list | tuple | Set | Mapping)
    return replace_surrogates(dump_json(value) if is_json_type else str(value))


def parse_text(value: Any) -> str | None:
    """Parse text; a blank cell is unset."""
    text = parse_verbatim_text(value)
    return text if text and text.lstrip(WHITESPACE) else None


def parse_identifier(value: Any) -> str | None:
    """Parse an id or a name: stripped, and normalized so that two that look the same are equal."""
    if not (text := (parse_verbatim_text(value) or "").strip(WHITESPACE)):
        return None
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def parse_choice(value: Any, options: Collection[str]) -> str | None:
    """Parse one of the lowercase `options`, ignoring case."""
    if (name := parse_identifier(value)) is not None and (name := name.lower()) not in options:
        raise ValueError(f"use {format_alternatives(options)}")
    return name


def _parse_number_text(value: Any) -> str | None:
    text = parse_identifier(value)
    return None if text is None or re.match(MISSING_NUMBER_PATTERN, text) else text


def parse_nonnegative_int(value: Any) -> int | None:
    """Parse an integer from 0, which may have thousands separators or zero decimals."""
    if type(value) is int and 0 <= value < _INT64_LIMIT:
        return value
    if (text := _parse_number_text(value)) is None:
        return None
    if re.fullmatch(r"\+?[0-9]+|-0+", text) and int(text) < _INT64_LIMIT:
        return int(text)
    if re.fullmatch(r"[1-9]\d{0,2}([,\s]\d{3}){1,4}|[1-9]\d{0,2}\.(?!000)\d{3}", text):
        return int(re.sub(r"\D", "", text))
    if match := re.fullmatch(r"(\d{1,18})([.,]00?)?", text):
        return int(match[1])
    raise ValueError("use a whole number from 0, in plain digits")


def parse_nonnegative_float(value: Any) -> float | None:
    """Parse a finite number from 0, with a decimal point or an unambiguous decimal comma."""
    if type(value) is float and 0 < value < math.inf:
        return value
    if (text := _parse_number_text(value)) is None:
        return None
    if re.match(AMBIGUOUS_COMMA_PATTERN, text):
        raise ValueError(AMBIGUOUS_COMMA_HINT)
    if not _FLOAT.fullmatch(text := text.replace(",", ".")) or not 0 <= float(text) < math.inf:
        raise ValueError(INVALID_FLOAT_HINT)
    return float(text)


def parse_json_array(text: str) -> list[Any] | None:
    """Return the JSON array in `text`, or None if it holds anything else."""
    try:
        return json.loads(text) if text.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        return None


def parse_text_items(value: Any) -> list[str]:
    """Return the non-blank items of a collection, or a scalar as the only item."""
    if not isinstance(value, str | list | tuple | Mapping | int | float):
        value = convert_to_json_type(value)
    return list(filter(None, map(parse_text, value if isinstance(value, list | tuple) else [value])))


def parse_text_or_list(value: Any) -> str | list[str] | None:
    """Parse a text or a list of texts. A text that a frame would read as a JSON array is wrapped in a list."""
    if not isinstance(value, list):
        text = parse_text(value)
        if text is None or not text.lstrip(WHITESPACE).startswith("["):
            return text
        if type(value) is str and not re.match(JSON_ARRAY_PREFIX, text):
            return text
    return parse_text_items(value) or None


def parse_phrases(value: Any) -> str | list[str] | None:
    """Parse like `parse_text_or_list`, and also wrap a text that a frame would reject as a Python collection."""
    phrases = parse_text_or_list(value)
    return [phrases] if isinstance(phrases, str) and is_collection_literal(phrases) else phrases


def parse_id_list(value: Any) -> list[str] | None:
    """Parse document ids, always as a list; an empty list stays empty."""
    if is_unset(value) or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str):
        if (items := parse_json_array(value)) is not None:
            value = items
        elif re.search(r"^\s*[\[({]|[,;|\n]", value):
            raise ValueError('write a list of ids as a JSON array, like ["refunds", "billing"]')
    if isinstance(value, Mapping) or (isinstance(value, list) and any(isinstance(item, Mapping) for item in value)):
        raise ValueError('give the ids alone, like ["refunds", "billing"]')
    return list(filter(None, map(parse_identifier, parse_text_items(value))))


def parse_required_id_list(value: Any) -> list[str] | None:
    """Parse document ids; an empty list is unset."""
    return parse_id_list(value) or None


def parse_json(value: Any, normalize: CellParser) -> str | None:
    """Parse a JSON value into compact JSON text. `normalize` returns its canonical form or raises ValueError."""
    if is_unset(value):
        return None
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.strip() else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"write it as JSON, with double quotes ({error})") from None
    if value is None:
        return None
    return replace_surrogates(dump_depth_limited_json(normalize(value.tolist() if hasattr(value, "tolist") else value)))


def convert_to_json_value(value: Any) -> Any:
    """Return `value` if it has a JSON type, or else the result of serializing and deserializing it."""
    return value if isinstance(value, str | int | float | list | dict) else json.loads(dump_json(value))


def parse_untyped(value: Any) -> Any:
    """Parse a cell of a user-defined column as a JSON value."""
    if is_unset(value) or is_unset(value := convert_to_json_value(value)):
        return None
    if type(value) is str:
        return parse_text(value)
    if type(value) in (bool, int, float):
        return value
    return json.loads(replace_surrogates(dump_depth_limited_json(value)))
