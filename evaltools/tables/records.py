"""Parsed frames as dicts, as JSON Lines, and as hashes that do not depend on the source file."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from evaltools.tables import parsers
from evaltools.tables.cells import OBJECT_LIST_PREFIX
from evaltools.tables.json_values import dump_json
from evaltools.tables.raw import BLOCK_ROW_COUNT, Row
from evaltools.tables.schema import CASE_COLUMNS, JSON_COLUMNS, OUTPUT_COLUMNS

_MESSAGES_PREFIX = re.compile(OBJECT_LIST_PREFIX)


def to_rows(frame: pl.DataFrame) -> list[Row]:
    """Return cases or outputs as dicts, with JSON cells and chat messages decoded. An unset cell is None."""
    columns = [decode_column(column) for column in frame]
    names = frame.columns
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def decode_column(column: pl.Series) -> list[Any]:
    """Return the values of a parsed column, with JSON cells and chat messages decoded."""
    if column.dtype == parsers.NESTED_JSON_DTYPE:
        return parsers.to_cell_list(column)
    if column.name in JSON_COLUMNS and column.dtype == pl.String:
        return [cell and json.loads(cell) for cell in column.to_list()]
    if may_contain_messages(column):
        decode = decode_prompt if column.name == "input" else decode_object_list
        return [cell and decode(cell) for cell in column.to_list()]
    return column.to_list()


def may_contain_messages(column: pl.Series) -> bool:
    """Return whether `column` is `input` or `messages`, and some cell starts like a JSON array of objects."""
    is_candidate = column.name in ("input", "messages") and column.dtype == pl.String
    return is_candidate and bool(column.str.contains(_MESSAGES_PREFIX.pattern).any())


def decode_object_list(text: str) -> Any:
    """Return the array of objects that `text` holds as JSON, or else `text`."""
    try:
        return json.loads(text) if _MESSAGES_PREFIX.match(text) else text
    except (ValueError, RecursionError):
        return text


def decode_prompt(text: str) -> Any:
    """Return the chat messages that `text` holds as JSON, or else `text`."""
    if (messages := decode_object_list(text)) is text:
        return text
    return messages if all(isinstance(item, dict) and "role" in item for item in messages) else text


def to_list(value: Any) -> list[Any]:
    """Return a cell that holds one value, a list or None as a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def sort_by_id(frame: pl.DataFrame) -> pl.DataFrame:
    """Sort by id and sample, `q2` before `q10`, so that floating-point sums do not depend on the file's row order."""
    case_id = pl.col("id")
    keys = [case_id.str.strip_chars_end("0123456789"), case_id.str.len_bytes(), case_id]
    keys += [pl.col("sample")] if "sample" in frame.columns and "status" in frame.columns else []
    order = frame.select(pl.arg_sort_by(keys, maintain_order=True)).to_series()
    return frame if order.is_sorted() else frame[order]


def serialize_jsonl(frame: pl.DataFrame) -> bytes:
    """Return `frame` as JSON Lines that read back as an equal table."""
    return b"".join(iter_jsonl_blocks(frame))


def iter_jsonl_blocks(frame: pl.DataFrame) -> Iterator[bytes]:
    """Yield `serialize_jsonl(frame)` one block of rows at a time."""
    return map(_serialize_jsonl_block, frame.iter_slices(BLOCK_ROW_COUNT))


def _serialize_jsonl_block(frame: pl.DataFrame) -> bytes:
    json_names = [
        name for name, dtype in frame.schema.items() if dtype == parsers.NESTED_JSON_DTYPE or name in JSON_COLUMNS
    ]
    if "messages" in frame.columns and _is_single_line_json(frame["messages"]):
        json_names.append("messages")
    parts = [pl.struct(pl.exclude(json_names)).struct.json_encode().str.strip_suffix("}")]
    for name in json_names:
        column = frame[name].struct.field("json") if frame[name].dtype == parsers.NESTED_JSON_DTYPE else frame[name]
        parts.append(pl.lit(f",{dump_json(name)}:") + pl.lit(column))
    lines = pl.concat_str(*parts, pl.lit("}\n"), ignore_nulls=True)
    return bytes(frame.select(lines.str.join().cast(pl.Binary)).item())


def _is_single_line_json(column: pl.Series) -> bool:
    """Return whether each cell is a JSON array of objects that can be embedded in a line as it is."""
    if not may_contain_messages(column) or column.str.contains(r"[\r\n]").any():
        return False
    return all(decode_object_list(cell) is not cell for cell in column.drop_nulls())


def canonicalize_column(column: pl.Series) -> pl.Series:
    """Return each cell as a text that is the same in every file format: `3`, `3.0` and `"3"` are equal."""
    name = column.name
    if column.dtype == pl.String and name not in CASE_COLUMNS and (name not in OUTPUT_COLUMNS or name == "messages"):
        column = parsers.infer_column_type(column).alias(name)
    if column.dtype == parsers.NESTED_JSON_DTYPE or name in JSON_COLUMNS or may_contain_messages(column):
        column = parsers.build_string_column(
            [
                value if value is None or isinstance(value, str) else dump_json(value, sort_keys=True)
                for value in decode_column(column)
            ]
        )
    elif column.dtype == parsers.STRING_LIST_DTYPE:
        column = column.list.join("\x1d")
    elif column.dtype.is_float():
        column = column.cast(pl.String).str.strip_suffix(".0")
    column = column.cast(pl.String).alias(name)
    return (
        column.str.replace_all("\r\n", "\n", literal=True) if column.str.contains("\r", literal=True).any() else column
    )


def serialize_rows(frame: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Return one canonical text for each row, from its set cells among `columns`."""
    table = _canonicalize_table(frame, columns)
    return _concatenate_cells(table) if table.width else pl.repeat("", frame.height, eager=True)


def hash_table(frame: pl.DataFrame) -> str:
    """Return a short hash of a table's content, independent of its row order, column order and file format."""
    digest = hashlib.sha256()
    for block in _canonicalize_table(sort_by_id(frame), frame.columns).iter_slices(BLOCK_ROW_COUNT):
        digest.update(_concatenate_cells(block).str.join("\x1c").cast(pl.Binary).item())
        digest.update(b"\x1c")
    return digest.hexdigest()[:12]


def hash_json(value: Any) -> str:
    """Return a short hash of a JSON-serializable value."""
    return hashlib.sha256(dump_json(value, sort_keys=True).encode(errors="replace")).hexdigest()[:12]


def _canonicalize_table(frame: pl.DataFrame, columns: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([canonicalize_column(frame[name]) for name in sorted(set(columns) & set(frame.columns))])


def _concatenate_cells(table: pl.DataFrame) -> pl.Series:
    """Return each row's set cells, each after its column name and U+001F, separated by U+001E."""
    parts = []
    for index, column in enumerate(table):
        label = pl.lit(f"\x1e{column.name}\x1f")
        parts += [pl.when(pl.nth(index).is_not_null()).then(label) if column.has_nulls() else label, pl.nth(index)]
    return table.select(pl.concat_str(parts, ignore_nulls=True).str.strip_prefix("\x1e")).to_series()
