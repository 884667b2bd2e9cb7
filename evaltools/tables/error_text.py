"""Redacting credentials from the fields of a result that hold error text, since runs are committed and shared."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import polars as pl

from evaltools.tables import parsers
from evaltools.tables.raw import Row
from evaltools.tables.records import decode_column
from evaltools.tables.schema import FAILED_STATUSES, is_answer_key
from evaltools.text.redaction import redact_column, redact_text

ERROR_NAME_PATTERN = r"(?i:error|exception|traceback|stack.?trace|stderr|err_?msg)"


@lru_cache(maxsize=4096)
def is_error_column(name: str) -> bool:
    """Return whether a column named `name` holds error text."""
    return bool(re.search(rf"{ERROR_NAME_PATTERN}|(?i:^(err|exc)(_|$))", name)) and not is_answer_key(name)


def redact_result(result: Row) -> Row:
    """Return `result` with its error columns redacted, and its `output` too if the request failed."""
    has_failed = result.get("status") in FAILED_STATUSES
    return {
        name: redact_value(value) if is_error_column(name) or (has_failed and name == "output") else value
        for name, value in result.items()
    }


def redact_value(value: Any) -> Any:
    """Return a JSON value with each of its strings redacted."""
    return _map_strings(value, redact_text)


def redact_results(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `redact_result` to each row of `frame`."""
    columns = [_redact_any_column(frame[name]).alias(name) for name in frame.columns if is_error_column(name)]
    if "output" in frame.columns and (has_failed := frame["status"].is_in(FAILED_STATUSES)).any():
        columns.append(redact_column(frame["output"].set(~has_failed, None)).zip_with(has_failed, frame["output"]))
    return frame.with_columns(columns) if columns else frame


def _redact_any_column(column: pl.Series) -> pl.Series:
    if not column.dtype.is_nested():
        return redact_column(column) if column.dtype == pl.String else column
    values = decode_column(column)
    texts: list[str | None] = []
    _map_strings(values, texts.append)  # gathers them, because redacting a column is far faster than each string
    redacted_texts = redact_column(parsers.build_string_column(texts)).to_list()
    if redacted_texts == texts:
        return column
    redacted_by_text = dict(zip(texts, redacted_texts, strict=True))
    return parsers.parse_untyped_column(_map_strings(values, redacted_by_text.get), "records")


def _map_strings(value: Any, function: Callable[[str], object]) -> Any:
    """Apply `function` to each non-empty string in a JSON value."""
    if isinstance(value, dict):
        return {key: _map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) and value else value
