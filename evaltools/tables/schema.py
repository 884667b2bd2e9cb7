"""The known columns of cases and outputs, and the type of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from evaltools.tables import cells, list_parsers, parsers
from evaltools.tables.raw import Cells, SourceFormat
from evaltools.tables.tool_calls import normalize_executed_calls, normalize_tool_calls, normalize_tools

BEHAVIORS = ("answer", "refuse", "clarify")
ANSWERED_STATUSES = ("ok", "truncated")
"""The statuses of a request that produced an output."""
FAILED_STATUSES = ("timeout", "error")
STATUSES = ANSWERED_STATUSES + FAILED_STATUSES


@dataclass(frozen=True)
class ColumnType:
    """Two parsers that give equal values: for a column of any source, and for one value of a dict."""

    parse_column: parsers.ColumnParser
    parse_cell: cells.CellParser

    def __call__(self, column: Cells, source_format: SourceFormat) -> pl.Series:
        return self.parse_column(column, source_format)


def _make_choice_type(options: tuple[str, ...]) -> ColumnType:
    return ColumnType(parsers.make_choice_parser(*options), partial(cells.parse_choice, options=options))


def _make_json_type(normalize: cells.CellParser) -> ColumnType:
    return ColumnType(parsers.make_json_parser(normalize), partial(cells.parse_json, normalize=normalize))


def _validate_json_schema(value: Any) -> Any:
    if not isinstance(value, Mapping | bool):
        raise ValueError('use a JSON Schema, like {"type": "object"}')
    return value


UNTYPED = ColumnType(parsers.parse_untyped_column, cells.parse_untyped)
_TEXT = ColumnType(parsers.parse_text, cells.parse_text)
_IDENTIFIER = ColumnType(parsers.parse_identifier, cells.parse_identifier)
_INTEGER = ColumnType(parsers.parse_nonnegative_int, cells.parse_nonnegative_int)
_TEXT_OR_LIST = ColumnType(list_parsers.parse_text_or_list, cells.parse_text_or_list)
_PHRASES = ColumnType(partial(list_parsers.parse_text_or_list, is_phrases=True), cells.parse_phrases)

CASE_COLUMNS: dict[str, ColumnType] = {
    "id": _IDENTIFIER,
    "capability": ColumnType(parsers.parse_slice_name, cells.parse_identifier),
    "input": ColumnType(parsers.parse_prompt, cells.parse_text),
    "reference": _TEXT_OR_LIST,
    "must_contain": _PHRASES,
    "must_not_contain": _PHRASES,
    "expected_behavior": _make_choice_type(BEHAVIORS),
    "expected_sources": ColumnType(list_parsers.parse_required_id_list, cells.parse_required_id_list),
    "json_schema": _make_json_type(_validate_json_schema),
    "bullets": _INTEGER,
    "token_budget": _INTEGER,
    "language": _IDENTIFIER,
    "tools": _make_json_type(normalize_tools),
    "expected_tool_calls": _make_json_type(normalize_tool_calls),
    "forbidden_tools": ColumnType(list_parsers.parse_required_id_list, cells.parse_required_id_list),
    "max_steps": _INTEGER,
    "context": _TEXT_OR_LIST,
    "tests": _TEXT,
    "entry_point": _IDENTIFIER,
    "database": _IDENTIFIER,
    "cluster": _IDENTIFIER,
}

OUTPUT_COLUMNS: dict[str, ColumnType] = {
    "id": _IDENTIFIER,
    "sample": _INTEGER,
    "output": ColumnType(parsers.parse_verbatim_text, cells.parse_verbatim_text),
    "status": _make_choice_type(STATUSES),
    "reasoning": _TEXT,
    "messages": ColumnType(parsers.parse_message_lists, cells.parse_untyped),
    "tool_calls": _make_json_type(normalize_executed_calls),
    "retrieved": ColumnType(list_parsers.parse_id_list, cells.parse_id_list),
    "latency_s": ColumnType(parsers.parse_nonnegative_float, cells.parse_nonnegative_float),
    "input_tokens": _INTEGER,
    "cached_input_tokens": _INTEGER,
    "cache_write_tokens": _INTEGER,
    "cache_write_1h_tokens": _INTEGER,
    "output_tokens": _INTEGER,
    "retries": _INTEGER,
    "error": _TEXT,
    "finish_reason": _IDENTIFIER,
    "model": _IDENTIFIER,
}

STORED_OUTPUT_COLUMNS = OUTPUT_COLUMNS | {
    "tool_calls": _make_json_type(partial(normalize_executed_calls, strict=False))
}
"""For the lines of a run directory, which cannot be corrected and must stay readable."""

RESPONSE_COLUMNS = ("output", "tool_calls", "retrieved")
"""A table that has any of these holds outputs."""

JSON_COLUMNS = ("json_schema", "tools", "expected_tool_calls", "tool_calls")
"""Held in frames as JSON text, and decoded in row dicts."""

EXPECTATION_COLUMNS = (
    "reference",
    "must_contain",
    "must_not_contain",
    "expected_behavior",
    "expected_sources",
    "json_schema",
    "bullets",
    "token_budget",
    "language",
    "tools",
    "expected_tool_calls",
    "forbidden_tools",
    "max_steps",
    "tests",
)
"""Columns that state an expectation about the output."""

INPUT_HASH_COLUMNS = ("input_hash", "input_columns")
"""Columns that link a generated output to the input that produced it."""

NOTE_COLUMNS = ("note", "notes", "comment", "comments")
"""Free-text annotations: changing them invalidates neither a case nor its output."""


def is_answer_key(column: str) -> bool:
    """Return whether `column` must be hidden from the system under test."""
    name = column.lower()
    return name in ("reference", "tests", "forbidden_tools") or name.startswith(("must_", "expected_"))
