"""`RawTable`: named columns whose cells are loaded but not yet parsed."""

import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, Protocol, runtime_checkable
from weakref import WeakValueDictionary

import polars as pl

BLOCK_ROW_COUNT = 20_000
"""Rows processed at a time, which bounds the number of live Python objects."""
PARSE_BLOCK_ROW_COUNT = 2_000
"""Rows of a file parsed at a time. Their Python objects then fit in the CPU cache, and are freed before a full GC."""
MAX_CELL_BYTES = 10_000_000

Row = dict[str, Any]
Cells = pl.Series | list[Any]
SourceFormat = Literal["records", "frame", "stored", "pandas", "sheet"]
"""Records can hold lists, and frames numbers; in a sheet (CSV or xlsx) every cell is text. See also `mark_accepted`."""


@runtime_checkable
class PandasFrame(Protocol):
    """A `pandas.DataFrame`, described structurally because pandas is an optional dependency."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


Source = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | Iterable[Mapping[str, Any]]
"""A table: a path, a polars or pandas frame, or a list of dicts."""


class FormattedCell(str):
    """The text that a workbook displays for a number or a date."""

    value: str
    """The number at full precision, or the date in ISO 8601."""
    is_plain_number: bool
    """Whether the format only rounds or groups digits."""


@dataclass(frozen=True)
class RawTable:
    """A loaded table, with the row numbers that error messages need."""

    name: str
    columns: dict[str, Cells]
    row_numbers: Sequence[int]
    source_format: SourceFormat
    location_unit: str = "row"
    is_foreign_csv: bool = False
    """Whether it is a delimited file that `write_table` did not write, so that pandas may have."""

    def format_location(self, row_index: int) -> str:
        """Return the location of a row, such as `cases.csv row 14`."""
        return f"{self.name} {self.location_unit} {self.row_numbers[row_index]}"


_ACCEPTED_FRAMES: WeakValueDictionary[int, pl.DataFrame] = WeakValueDictionary()


def mark_accepted(frame: pl.DataFrame) -> pl.DataFrame:
    """Give this frame object the source format `stored`, and return it.

    A stored run cannot be edited, so its cases are exempt from the checks for probable mistakes, such as misspelled
    column names and total rows.
    """
    _ACCEPTED_FRAMES[id(frame)] = frame
    return frame


def is_accepted(frame: object) -> bool:
    """Return whether `mark_accepted` was called on this object."""
    return id(frame) in _ACCEPTED_FRAMES


def build_constant_column(value: bool | str | None, length: int, dtype: Any = pl.Boolean) -> pl.Series:
    """Return `value` repeated `length` times, in a tenth of the time that `pl.repeat` takes to plan its query."""
    return _build_single_cell(value, dtype).new_from_index(0, length)


@lru_cache(maxsize=256)
def _build_single_cell(value: bool | str | None, dtype: Any) -> pl.Series:
    return pl.Series([value], dtype=dtype)


def concatenate_blocks(blocks: Iterable[RawTable], template: RawTable) -> RawTable:
    """Return `template` with the rows of `blocks`. Text is moved to polars block by block, to bound memory."""
    chunks_by_name: dict[str, list[Cells]] = {}
    row_numbers = array("q")
    for block in blocks:
        for name in chunks_by_name | block.columns:
            cells = block.columns[name] if name in block.columns else [None] * len(block.row_numbers)
            if isinstance(cells, list) and set(map(type, cells)) <= {str, type(None)}:
                with suppress(UnicodeEncodeError):  # an unpaired surrogate, which the parsers replace
                    cells = pl.Series(cells, dtype=pl.String)
            if name not in chunks_by_name:
                chunks_by_name[name] = [build_constant_column(None, len(row_numbers), pl.String)]
            chunks_by_name[name].append(cells)
        row_numbers.extend(block.row_numbers)
    columns = {name: _concatenate_chunks(chunks) for name, chunks in chunks_by_name.items()}
    return replace(template, columns=columns, row_numbers=row_numbers)


def _concatenate_chunks(chunks: list[Cells]) -> Cells:
    series_chunks = [chunk for chunk in chunks if isinstance(chunk, pl.Series)]
    if len(series_chunks) == len(chunks):
        return pl.concat(series_chunks, rechunk=True)
    return [cell for chunk in chunks for cell in (chunk if isinstance(chunk, list) else chunk.to_list())]
