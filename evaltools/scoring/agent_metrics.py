"""Counts of an agent's work on each output: steps, tool calls, tool errors and repeated calls."""

import json
from contextlib import suppress
from typing import Any

import polars as pl

from evaltools.tables import Row, dump_json
from evaltools.tables.records import decode_object_list
from evaltools.tables.transcripts import try_parse_transcript

AGENT_METRIC_NAMES = ("steps", "tool_calls", "tool_errors", "repeated_calls")


def compute_agent_counts(results: pl.DataFrame) -> pl.DataFrame:
    """Return a row of counts for each result, without the columns that no result has the data for.

    `steps` is null without a transcript, and `tool_errors` needs some call with a result.
    """
    columns = []
    # Cells are decoded one at a time, because all transcripts as Python objects take several times their size.
    if results.schema.get("messages") == pl.String:
        transcripts = (cell and try_parse_transcript(decode_object_list(cell)) for cell in results["messages"])
        columns.append(pl.Series("steps", [item.step_count if item else None for item in transcripts], pl.Int64))
    if "tool_calls" in results.columns:
        counts = [_count_calls(json.loads(cell)) if cell else (0, 0, 0) for cell in results["tool_calls"]]
        frame = pl.DataFrame(counts, dict.fromkeys(AGENT_METRIC_NAMES[1:], pl.Int64), orient="row")
        has_results = results["tool_calls"].str.contains('"is_error":', literal=True).any()
        columns += frame.get_columns() if has_results or columns else frame.drop("tool_errors").get_columns()
    return pl.DataFrame([column for column in columns if column.count()])


def _count_calls(calls: list[Row]) -> tuple[int, int, int]:
    error_count = sum(bool(call.get("is_error")) for call in calls)
    return len(calls), error_count, len(calls) - len(set(map(get_call_key, calls))) if len(calls) > 1 else 0


def get_call_key(call: Row) -> tuple[str, str]:
    """Return equal keys for calls with the same name and arguments, whatever their JSON layout."""
    arguments: Any = call["arguments"]
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return call["name"], dump_json(arguments, sort_keys=True)
