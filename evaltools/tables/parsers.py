"""Column parsers. Each converts one loaded column to a typed Series, or raises `InvalidCellError`."""

import json
import pickle
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from evaltools.errors import format_alternatives
from evaltools.tables import cells as cell_parsers
from evaltools.tables.cells import CellParser
from evaltools.tables.json_values import MAX_NESTING_DEPTH, dump_depth_limited_json, dump_json
from evaltools.tables.python_literals import (
    CHAT_PREFIX,
    parse_messages,
)
from evaltools.tables.raw import BLOCK_ROW_COUNT, Cells, FormattedCell, SourceFormat

ColumnParser = Callable[[Cells, SourceFormat], pl.Series]

STRING_LIST_DTYPE = pl.List(pl.String)
NESTED_JSON_DTYPE = pl.Struct({"json": pl.String})
"""A user-defined column of objects or mixed types. A native struct would add keys and coerce values."""

_MAX_CACHED_CELLS = 1_000


class InvalidCellError(Exception):
    """The cell at `index` is invalid; `hint` completes the sentence `<column> is <value>; ...`."""

    def __init__(self, index: int, value: Any, hint: str) -> None:
        self.index, self.value, self.hint = index, value, hint


def build_string_column(values: list[str | None]) -> pl.Series:
    """Return a string column, with unpaired surrogates replaced."""
    try:
        return pl.Series(values, dtype=pl.String)
    except UnicodeEncodeError:
        return pl.Series([value and cell_parsers.replace_surrogates(value) for value in values], dtype=pl.String)


def build_string_list_column(values: list[list[str] | None]) -> pl.Series:
    """Return a list column, built through JSON: polars creates a Series for each Python list, ten times slower."""
    blocks = [dump_json(values[start : start + BLOCK_ROW_COUNT]) for start in range(0, len(values), BLOCK_ROW_COUNT)]
    return build_string_column([*blocks]).str.json_decode(pl.List(STRING_LIST_DTYPE)).explode()


def find_first_true(mask: pl.Series) -> int | None:
    """Return the index of the first true value in `mask`, or None."""
    return int(mask.arg_true()[0]) if mask.any() else None


def find_prefixed_cells(column: pl.Series, pattern: str, first_characters: str = "") -> pl.Series:
    """Return the indices of the cells that match `pattern`, which is anchored at the start.

    A match must be empty, or start with whitespace or one of `first_characters`. Comparing strings finds those
    cells in a fraction of the time of the search.
    """
    is_candidate = (column < "!") | (column >= "\x85")
    for character in first_characters:
        is_candidate |= (column >= character) & (column < chr(ord(character) + 1))
    indices = pl.Series(np.arange(len(column), dtype=np.uint32)).filter(is_candidate)
    return indices.filter(column.filter(is_candidate).str.contains(pattern)) if len(indices) else indices


def _reject_cells(column: pl.Series, is_invalid: pl.Series, hint: str) -> None:
    if (index := find_first_true(is_invalid)) is not None:
        raise InvalidCellError(index, column[index], hint)


def map_cells(cells: Cells, parse_cell: CellParser) -> list[Any]:
    """Apply `parse_cell` to each cell that is set. The message of its ValueError becomes the hint."""
    parsed_values = []
    for index, value in enumerate(cells if isinstance(cells, list) else cells.to_list()):
        try:
            parsed_values.append(None if cell_parsers.is_unset(value) else parse_cell(value))
        except ValueError as error:
            raise InvalidCellError(index, value, str(error)) from None
        except RecursionError:
            hint = f"it is nested too deeply; keep it within {MAX_NESTING_DEPTH} levels"
            raise InvalidCellError(index, "…", hint) from None
    return parsed_values


def cache_parser(parse_cell: CellParser) -> CellParser:
    """Return `parse_cell` with a cache, for a column that tends to repeat a few values, such as `tools`."""
    results: dict[str | bytes, Any] = {}

    def parse_cached_cell(value: Any) -> Any:
        try:
            key = value if isinstance(value, str) else pickle.dumps(value)  # Unlike `==`, it tells 1 from True.
        except (pickle.PicklingError, TypeError, AttributeError):
            return parse_cell(value)
        if key not in results:
            if len(results) >= _MAX_CACHED_CELLS:
                results.clear()
            results[key] = parse_cell(value)
        return results[key]

    return parse_cached_cell


def is_all_text(cells: Cells) -> bool:
    """Return whether every cell that is set is a string."""
    return set(map(type, cells)) <= {str, type(None)} if isinstance(cells, list) else cells.dtype == pl.String


def parse_verbatim_text(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse text, blank or not."""
    if is_all_text(cells):
        return build_string_column(cells) if isinstance(cells, list) else cells
    return build_string_column(map_cells(cells, cell_parsers.parse_verbatim_text))


def parse_text(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse text; a blank cell is unset."""
    column = parse_verbatim_text(cells, source_format)
    blank_indices = find_prefixed_cells(column, r"^\s*$")
    return column.clone().scatter(blank_indices, None) if len(blank_indices) else column


def parse_prompt(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse text or chat messages. Messages in Python's notation, as pandas writes them, become JSON."""

    def parse_cell(text: str) -> str:
        messages = parse_messages(text) if re.match(CHAT_PREFIX, text) else None
        return text if messages is None else dump_json(messages)

    column = parse_text(cells, source_format)
    if source_format in ("sheet", "pandas") and column.str.contains(CHAT_PREFIX).any():
        return build_string_column(map_cells(column, parse_cell))
    return column


def parse_identifier(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse ids or names: stripped, and normalized so that two that look the same are equal."""
    column = parse_text(cells, source_format).str.strip_chars()
    if (column.str.len_bytes() == column.str.len_chars()).all():
        return column
    return column.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)


def parse_slice_name(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse labels that group cases, rejecting `Billing` beside `billing`, which would split a slice in two."""
    column = parse_identifier(cells, source_format)
    spellings: dict[str, str] = {}
    for name in column.drop_nulls().unique(maintain_order=True):
        if (first_spelling := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            _reject_cells(column, column == name, f'an earlier row has "{first_spelling}", so spell both alike')
    return column


def parse_choice(cells: Cells, source_format: SourceFormat, options: Collection[str]) -> pl.Series:
    """Parse one of the lowercase `options` in each cell, ignoring case."""
    names = parse_identifier(cells, source_format)
    column = names.str.to_lowercase()
    _reject_cells(names, ~column.is_in(options), f"use {format_alternatives(options)}")
    return column


def make_choice_parser(*options: str) -> ColumnParser:
    """Return `parse_choice` for these `options`."""
    return partial(parse_choice, options=options)


def get_unformatted(cells: Cells) -> Cells:
    """Return a workbook's numbers and dates at full precision, whatever the sheet displays."""
    if isinstance(cells, pl.Series) or FormattedCell not in set(map(type, cells)):
        return cells
    return [cell.value if isinstance(cell, FormattedCell) else cell for cell in cells]


def _parse_number_texts(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Return a numeric column as text, with placeholders such as `N/A` unset."""
    column = parse_identifier(get_unformatted(cells), source_format)
    is_missing = column.str.contains(cell_parsers.MISSING_NUMBER_PATTERN).fill_null(False)
    return column.set(is_missing, None) if is_missing.any() else column


def _cast_nonnegative_numbers(cells: Cells, dtype: type[pl.Int64 | pl.Float64]) -> pl.Series | None:
    """Return cells that are all valid numbers as a column of `dtype`, or None if they must be parsed as text."""
    if isinstance(cells, list) and set(map(type, cells)) <= {int, dtype.to_python(), type(None)}:
        with suppress(OverflowError, TypeError):
            cells = pl.Series(cells, dtype=dtype)
    if isinstance(cells, list) or cells.dtype not in (pl.Int64, dtype):
        return None
    return cells.cast(dtype).abs() if (cells >= 0).all() and cells.is_finite().all() else None  # -0.0 is 0


def parse_nonnegative_int(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse integers from 0."""
    if (numbers := _cast_nonnegative_numbers(cells, pl.Int64)) is not None:
        return numbers
    texts = _parse_number_texts(cells, source_format)
    column = texts.cast(pl.Int64, strict=False)
    if column.null_count() == texts.null_count() and not (column < 0).any():
        return column
    return pl.Series(map_cells(texts, cell_parsers.parse_nonnegative_int), dtype=pl.Int64)


def parse_nonnegative_float(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse finite numbers from 0. `1,250` is accepted only if other cells show that the comma is decimal."""
    if (numbers := _cast_nonnegative_numbers(cells, pl.Float64)) is not None:
        return numbers
    texts = _parse_number_texts(cells, source_format)
    is_ambiguous = texts.str.contains(cell_parsers.AMBIGUOUS_COMMA_PATTERN)
    if not (texts.str.contains(",") & ~is_ambiguous).any() or texts.str.contains(r"\.").any():
        _reject_cells(texts, is_ambiguous, cell_parsers.AMBIGUOUS_COMMA_HINT)
    column = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    is_valid = (column.is_finite() & (column >= 0)).fill_null(False) | texts.is_null()
    _reject_cells(texts, ~is_valid, cell_parsers.INVALID_FLOAT_HINT)
    return column


def parse_json(cells: Cells, source_format: SourceFormat, normalize: CellParser) -> pl.Series:
    """Parse JSON values into compact JSON text. `normalize` returns the canonical form or raises ValueError."""
    parse_cell = cache_parser(partial(cell_parsers.parse_json, normalize=normalize))
    return build_string_column(map_cells(to_cell_list(cells), parse_cell))


def make_json_parser(normalize: CellParser) -> ColumnParser:
    """Return `parse_json` for this `normalize`."""
    return partial(parse_json, normalize=normalize)


def to_cell_list(cells: Cells) -> list[Any]:
    """Return the cells as Python values, as they were before a frame held them."""
    if isinstance(cells, list):
        return cells
    if cells.dtype == NESTED_JSON_DTYPE:
        return [cell and json.loads(cell) for cell in cells.struct.field("json").to_list()]
    return list(map(_drop_null_fields, cells.to_list())) if cells.dtype.is_nested() else cells.to_list()


def parse_message_lists(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse lists of objects into JSON text. A column with any other content is parsed as a user-defined one."""
    if isinstance(cells, list) and all(cell is None or cell_parsers.is_object_list(cell) for cell in cells):
        return build_string_column([cell and dump_json(cell) for cell in cells])
    if is_all_text(cells):
        column = parse_text(cells, source_format)
        if column.str.contains(cell_parsers.OBJECT_LIST_PREFIX).all():
            return column
    return parse_untyped_column(cells, source_format)


def _drop_null_fields(value: Any) -> Any:
    """Undo a struct column's padding, which gives every row the keys of all rows."""
    if isinstance(value, dict):
        return {key: _drop_null_fields(item) for key, item in value.items() if item is not None}
    return [_drop_null_fields(item) for item in value] if isinstance(value, list) else value


def parse_untyped_column(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse a user-defined column as the simplest type that holds it without loss."""
    if is_all_text(cells):
        column = parse_text(cells, source_format)
        return infer_column_type(column) if source_format == "sheet" else column
    if source_format == "sheet":
        numbers = infer_column_type(parse_text(get_unformatted(cells), source_format))
        is_plain = all(cell.is_plain_number for cell in cells if isinstance(cell, FormattedCell))
        return numbers if is_plain and numbers.dtype.is_numeric() else infer_column_type(parse_text(cells, "sheet"))
    if isinstance(cells, pl.Series):
        if cells.dtype in (NESTED_JSON_DTYPE, STRING_LIST_DTYPE, pl.Boolean) or cells.dtype.is_integer():
            return cells
        cells = [_drop_null_fields(value) for value in cells.to_list()]
    values = map_cells(cells, cell_parsers.convert_to_json_value)
    value_types = set(map(type, values)) - {type(None)}
    if value_types <= {str}:
        return parse_text(values, source_format)
    if value_types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if value_types <= {int, float} and all(abs(value or 0) < 2**53 for value in values):
        column = pl.Series(values, dtype=pl.Int64 if value_types == {int} else pl.Float64)
        # A missing value turns a pandas column of integers into floats.
        return column.cast(pl.Int64) if column.has_nulls() and (column == column.floor()).all() else column
    if value_types <= {list, str} and all(isinstance(item, str) for items in values if items for item in items):
        return build_string_list_column([[value] if isinstance(value, str) else value for value in values])
    json_text = pl.col("json")
    frame = build_string_column(map_cells(values, dump_depth_limited_json)).to_frame("json")
    return frame.select(pl.when(json_text.is_not_null()).then(pl.struct(json_text))).to_series()


def infer_column_type(column: pl.Series) -> pl.Series:
    """Convert text to numbers, booleans or JSON if every cell has that type. `007` and `1.10` stay text."""
    texts = column.drop_nulls()

    def matches_all(pattern: str) -> bool:
        return len(texts) > 0 and all(part.str.contains(pattern).all() for part in (texts[:20], texts))

    if matches_all(r"^(0|-?[1-9][0-9]{0,14})$"):
        return column.cast(pl.Int64)
    if matches_all(r"^-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]*[1-9]))?$"):
        return column.cast(pl.Float64)
    if matches_all("^(?i:true|false)$"):
        return column.str.to_lowercase() == "true"
    if matches_all(r"^[\[{]"):
        try:
            return parse_untyped_column(map_cells(column, json.loads), "records")
        except (InvalidCellError, RecursionError):
            pass
    return column
