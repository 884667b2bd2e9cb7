"""Parsing one case or one result from a dict, without polars.

The rows equal those of the table readers. A dict that fails to parse is passed to the table reader, so that each
error is worded once.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from evaltools.tables.cells import CellParser
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.columns import load_table, order_columns
from evaltools.tables.error_text import is_error_column, redact_result
from evaltools.tables.finish_reasons import get_finish_status, is_finish_reason_column
from evaltools.tables.raw import MAX_CELL_BYTES, Row
from evaltools.tables.read import has_outputs, read_cases, read_outputs, select_case_columns, select_output_columns
from evaltools.tables.reasoning import split_reasoning
from evaltools.tables.records import decode_object_list, decode_prompt, to_rows
from evaltools.tables.schema import (
    CASE_COLUMNS,
    FAILED_STATUSES,
    INPUT_HASH_COLUMNS,
    JSON_COLUMNS,
    OUTPUT_COLUMNS,
    UNTYPED,
)
from evaltools.tables.transcript_columns import expand_transcripts
from evaltools.text.reasoning import may_have_reasoning

_DECODERS: dict[str, CellParser] = {
    "input": decode_prompt,
    "messages": decode_object_list,
    **dict.fromkeys(JSON_COLUMNS, json.loads),
}
_MAX_UNCHECKED_LENGTH = MAX_CELL_BYTES // 4
"""A text of this many characters cannot exceed `MAX_CELL_BYTES` in UTF-8."""


class _Field(NamedTuple):
    key: str
    name: str
    parse: CellParser
    decode: CellParser | None


class _Layout(NamedTuple):
    """What depends only on the keys of a dict."""

    fields: list[_Field]
    has_error_fields: bool
    finish_reason_names: list[str]


def parse_case(case: Mapping[str, Any]) -> Row:
    """Return `to_rows(read_cases([case]))[0]`, or raise the same InputError."""
    try:
        layout = _get_layout(tuple(case), True)
        row = _parse_fields(case, layout.fields, {"id": "1", "capability": None})
    except (ValueError, RecursionError):
        return to_rows(read_cases([case]))[0]
    row["capability"] = row["capability"] or "all"
    return redact_result(row) if layout.has_error_fields else row


def parse_result(result: Mapping[str, Any]) -> Row:
    """Return `to_rows(read_outputs([result]))[0]`, or raise the same InputError."""
    try:
        record = _expand_transcript(result)
        layout = _get_layout(tuple(record), False)
        row = _parse_fields(record, layout.fields, {"id": "1", "sample": None, "output": None, "status": None})
    except (ValueError, RecursionError):
        return to_rows(read_outputs([result]))[0]
    row["sample"] = row["sample"] or 0
    row["output"] = row["output"] or ""
    row["status"] = row["status"] or _derive_status(row, layout)
    if layout.has_error_fields or row["status"] in FAILED_STATUSES:
        row = redact_result(row)
    if may_have_reasoning(row["output"]):
        row |= split_reasoning(row["output"], row["status"], row.get("reasoning"))._asdict()
    return row


def _expand_transcript(result: Mapping[str, Any]) -> Mapping[str, Any]:
    for key, name in _find_transcript_keys(tuple(result)):
        if name == "messages" or type(value := result[key]) is not str or "[" in value[:1] or value[:1].isspace():
            raw, _ = expand_transcripts(load_table([result], "outputs"))
            return {name: cells[0] for name, cells in raw.columns.items()}
    return result


@lru_cache(maxsize=1024)
def _find_transcript_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each key that may hold a message list, with its canonical name."""
    return [(key, name) for key in keys if (name := normalize_column_name(key)) in ("output", "messages")]


@lru_cache(maxsize=1024)
def _get_layout(keys: tuple[str, ...], is_case: bool) -> _Layout:
    # Each cell holds its own key, which shows what every canonical name was mapped from.
    raw = load_table([{key: key for key in keys}], "row")
    if is_case and "messages" in raw.columns and has_outputs(raw):
        raise ValueError("whether messages is a case column depends on its content")
    names = select_case_columns(raw) if is_case else select_output_columns(raw, INPUT_HASH_COLUMNS)
    column_types = CASE_COLUMNS if is_case else OUTPUT_COLUMNS
    names = order_columns(names, column_types)
    return _Layout(
        [
            _Field(raw.columns[name][0], name, column_types.get(name, UNTYPED).parse_cell, _DECODERS.get(name))
            for name in names
        ],
        has_outputs(raw) and any(map(is_error_column, names)),
        list(filter(is_finish_reason_column, names)),
    )


def _parse_fields(record: Mapping[str, Any], fields: list[_Field], row: Row) -> Row:
    for key, name, parse, decode in fields:
        value = parse(record[key])
        if type(value) is str:
            if len(value) > _MAX_UNCHECKED_LENGTH:
                raise ValueError(f"{name} may be too long")
            if decode is not None:
                value = decode(value)
        row[name] = value
    if row["id"] is None:
        raise ValueError("id is blank")
    return row


def _derive_status(row: Row, layout: _Layout) -> str:
    if row.get("error") is not None and not row["output"] and row.get("tool_calls") is None:
        return "error"
    for name in layout.finish_reason_names:
        if isinstance(row[name], str):
            return get_finish_status(row[name])
    return "ok"
