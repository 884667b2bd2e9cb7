"""Deriving `output` and `tool_calls` from the message lists in a table's `output` or `messages` column."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from evaltools.errors import InputError
from evaltools.tables import parsers
from evaltools.tables.cells import is_unset
from evaltools.tables.error_text import redact_value
from evaltools.tables.json_values import MAX_NESTING_DEPTH, dump_json, exceeds_max_depth
from evaltools.tables.raw import Cells, RawTable, Row
from evaltools.tables.schema import RESPONSE_COLUMNS
from evaltools.tables.transcripts import (
    MESSAGE_LIST_PATTERN,
    RESULT_KEYS,
    Transcript,
    decode_messages,
    parse_transcript,
    try_parse_transcript,
)

_FORMAT_HINT = (
    'use a complete list of OpenAI Chat, Responses or Anthropic messages, like [{"role": "assistant", "content": "Hi"}]'
)


class TranscriptFields(NamedTuple):
    """The fields of a result after its transcript is parsed."""

    output: Any
    messages: list[Row] | None
    tool_calls: Any


def split_transcript(output: Any, messages: Any, tool_calls: Any) -> TranscriptFields:
    """Fill in a blank `output` and unset `tool_calls` from the message list in `output` or `messages`.

    Raises ValueError if `messages` is set to anything else, or if a message is invalid.
    """
    items = decode_messages(messages)
    # The last assistant text may itself be a message list, as in a task that asks for a dialogue.
    if (output_items := decode_messages(output)) and not (items and _is_last_text(output, items)):
        items, output = output_items, None
    if items is None:
        if _is_empty(messages):
            return TranscriptFields(output, None, tool_calls)
        raise ValueError(_FORMAT_HINT)
    if exceeds_max_depth(items):
        raise ValueError(f"it is nested too deeply; keep it within {MAX_NESTING_DEPTH} levels")
    transcript = _parse_and_redact(items)
    if _is_blank(output):
        output = transcript.output
    if _is_empty(tool_calls) and (transcript.calls or output):
        tool_calls = transcript.calls
    return TranscriptFields(output, items, tool_calls)


def _is_last_text(output: Any, items: list[Row]) -> bool:
    return isinstance(output, str) and parse_transcript(items).output.endswith(output)


def _is_blank(value: Any) -> bool:
    return is_unset(value) or (isinstance(value, str) and not value.strip())


def _is_empty(value: Any) -> bool:
    return _is_blank(value) or (
        value == "[]" if isinstance(value, str) else hasattr(value, "__len__") and not len(value)
    )


def _parse_and_redact(items: list[Row]) -> Transcript:
    """Parse `items`, after redacting credentials in place from its failed tool results."""
    transcript, has_changed = parse_transcript(items), False
    for item in transcript.error_items:
        redacted = {key: redact_value(item[key]) for key in RESULT_KEYS if key in item}
        has_changed |= item != item | redacted
        item.update(redacted)
    return parse_transcript(items) if has_changed else transcript


def add_output_column(raw: RawTable) -> RawTable:
    """Give a table of outputs whose only response column is `messages` a blank `output`."""
    if "messages" not in raw.columns or any(name in raw.columns for name in RESPONSE_COLUMNS):
        return raw
    return replace(raw, columns=raw.columns | {"output": [None] * len(raw.row_numbers)})


def has_transcript_column(raw: RawTable) -> bool:
    """Return whether `messages` holds the responses of `raw`. Beside another response column, it may be a prompt."""
    if "messages" not in raw.columns:
        return False
    responses = [raw.columns[name] for name in RESPONSE_COLUMNS if name in raw.columns]
    if all(_is_blank(cell) for cells in responses for cell in cells):
        return True
    for cell, output in zip(_get_cells(raw, "messages"), _get_cells(raw, "output"), strict=True):
        if items := decode_messages(cell):
            transcript = try_parse_transcript(items)
            if transcript is None or transcript.calls or items[-1].get("role") == "assistant":
                return True
            if transcript.output and (_is_blank(output) or _is_last_text(output, items)):
                return True
    return False


def expand_transcripts(raw: RawTable) -> tuple[RawTable, Collection[str]]:
    """Apply `split_transcript` to each row. Also return the names of the columns that it wrote, if any."""
    raw = add_output_column(raw)
    outputs = raw.columns.get("output", [])
    if isinstance(outputs, list) and len(outputs) > 1 and parsers.is_all_text(outputs):
        outputs = parsers.parse_verbatim_text(outputs, raw.source_format)
        raw = replace(raw, columns=raw.columns | {"output": outputs})
    has_column = has_transcript_column(raw)
    if not has_column and not _has_message_list(outputs):
        return raw, ()
    columns: dict[str, list[Any]] = {name: [] for name in TranscriptFields._fields}
    for index, (output, messages, calls) in enumerate(zip(*(_get_cells(raw, name) for name in columns), strict=True)):
        try:
            fields = split_transcript(output, messages if has_column else None, calls)
        except ValueError as error:
            name, cell = ("output", output) if decode_messages(output) else ("messages", messages)
            raise InputError(f"{raw.format_location(index)}: {name} is {dump_json(cell)[:80]}; {error}") from None
        columns["output"].append(fields.output)
        columns["messages"].append(fields.messages and dump_json(fields.messages))
        columns["tool_calls"].append(fields.tool_calls)
    other_columns = (
        {"original_messages": raw.columns["messages"]} if "messages" in raw.columns and not has_column else {}
    )
    return replace(raw, columns=raw.columns | other_columns | dict(columns)), list(columns)


def _has_message_list(outputs: Cells) -> bool:
    if isinstance(outputs, pl.Series):
        if outputs.dtype == pl.String:
            candidates = outputs[parsers.find_prefixed_cells(outputs, r"^\s*\[", "[")]
            outputs = candidates.filter(candidates.str.contains(MESSAGE_LIST_PATTERN))
        outputs = parsers.to_cell_list(outputs)
    return any(map(decode_messages, outputs))


def _get_cells(raw: RawTable, name: str) -> list[Any]:
    return parsers.to_cell_list(raw.columns[name]) if name in raw.columns else [None] * len(raw.row_numbers)
