"""Loading files, frames and lists of dicts as a `RawTable`."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.files import open_text, read_text
from evaltools.progress import show_progress
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.delimited import load_delimited_file, load_grid
from evaltools.tables.json_values import MAX_NESTING_DEPTH
from evaltools.tables.lines import iter_lines
from evaltools.tables.raw import (
    PARSE_BLOCK_ROW_COUNT,
    Cells,
    RawTable,
    Source,
    SourceFormat,
    concatenate_blocks,
    is_accepted,
)


def load_raw_table(source: Source, name: str, expected_names: Collection[str]) -> RawTable:
    """Load `source`, which errors call `name` unless it is a file. `expected_names` identify a sheet's header."""
    if isinstance(source, str | os.PathLike):
        raw = load_file(Path(source).expanduser(), set(map(normalize_column_name, expected_names)))
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        raw = _load_polars(source.lazy().collect(), name, "stored" if is_accepted(source) else "frame")
    elif type(source).__module__.partition(".")[0] == "pandas" and hasattr(source, "columns"):
        raw = _load_pandas(source, name)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        records = list(source)
        raw = _load_records(records, name, range(1, len(records) + 1), "row")
    else:
        raise InputError(
            f"{name} is a {type(source).__name__}; give a path, a polars or pandas frame, or a list of dicts"
        )
    if not raw.row_numbers:
        raise InputError(f"{raw.name} is empty; it needs at least one row")
    return raw


@show_progress("Reading")
def load_file(path: Path, expected_names: set[str]) -> RawTable:
    """Load the file at `path`, which may have no rows, in the format that its suffix selects."""
    if not path.is_file():
        problem = "is a directory, not a table" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}; check the path")
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson":
            with open_text(path) as file:
                return parse_jsonl(iter_lines(file, path), str(path))
        case ".json":
            return _parse_json_array(read_text(path), str(path))
        case ".csv" | ".tsv":
            return load_delimited_file(path, expected_names)
        case ".xlsx":
            from evaltools.tables.workbooks import read_workbook  # openpyxl is slow to import

            rows, header_index = read_workbook(path, expected_names)
            return load_grid(rows, header_index, str(path))
        case ".parquet":
            try:
                return _load_polars(pl.read_parquet(path, glob=False), str(path), "frame")
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{path} is not a readable Parquet file ({error}); export it again") from None
    raise InputError(f"{path}: unknown file type; use .jsonl, .json, .csv, .tsv, .parquet or .xlsx")


def parse_jsonl(lines: str | Iterable[str], name: str) -> RawTable:
    """Load JSON Lines. U+2028 does not end a line, since a string may contain it."""

    def iter_blocks() -> Iterator[RawTable]:
        remaining_lines, first_number = iter(lines.split("\n") if isinstance(lines, str) else lines), 1
        while block := list(islice(remaining_lines, PARSE_BLOCK_ROW_COUNT)):
            records, line_numbers = _decode_lines(block, first_number, name)
            yield _load_records(records, name, line_numbers, "line")
            first_number += len(block)

    return concatenate_blocks(iter_blocks(), RawTable(name, {}, [], "records", "line"))


def _decode_lines(lines: list[str], first_number: int, name: str) -> tuple[list[Any], Sequence[int]]:
    """Return the value and the number of each line that is not blank."""
    from pydantic_core import from_json

    # This parser takes half the time of `json`, but rejects unpaired surrogates and words its errors differently.
    with suppress(ValueError, TypeError):
        return list(map(from_json, lines)), range(first_number, first_number + len(lines))
    decode, records, line_numbers = json.JSONDecoder().decode, [], []
    for line_number, line in enumerate(lines, first_number):
        try:
            records.append(decode(line))
            line_numbers.append(line_number)
        except (ValueError, RecursionError) as error:
            if line.strip():
                raise InputError(f"{name} line {line_number}: {_describe_jsonl_error(error)}") from None
    return records, line_numbers


def _describe_jsonl_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested too deeply; the limit is {MAX_NESTING_DEPTH} levels"
    cause = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
    return f"not valid JSON ({cause}); each line must be one complete JSON object"


def _parse_json_array(text: str, name: str) -> RawTable:
    try:
        records = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        hint = "for one object a line, name the file .jsonl" if error.msg == "Extra data" else "correct that line"
        raise InputError(f"{name} line {error.lineno}: not valid JSON ({error.msg}); {hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not readable as JSON ({error}); export it again") from None
    if not isinstance(records, list):
        raise InputError(f'{name} must hold an array of objects, like [{{"id": "a", ...}}, ...]')
    return _load_records(records, name, range(1, len(records) + 1), "item")


def _load_records(records: list[Any], name: str, row_numbers: Sequence[int], location_unit: str) -> RawTable:
    if set(map(type, records)) - {dict}:
        for row_number, record in zip(row_numbers, records, strict=True):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"{name} {location_unit} {row_number}: found a {type(record).__name__}; "
                    f'each row is an object like {{"id": "a", ...}}'
                )
    keys = dict.fromkeys(chain.from_iterable(records))
    columns: dict[str, Cells] = {str(key): [record.get(key) for record in records] for key in keys}
    return RawTable(name, columns, row_numbers, "records", location_unit)


def _load_polars(frame: pl.DataFrame, name: str, source_format: SourceFormat) -> RawTable:
    def convert_column(column: pl.Series) -> Cells:
        if column.dtype == pl.Float32:  # through its shortest text, or 0.1 would become 0.10000000149
            return column.cast(pl.String).cast(pl.Float64)
        return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column

    columns = {column.name: convert_column(column) for column in frame}
    return RawTable(name, columns, range(1, frame.height + 1), source_format)


def _load_pandas(frame: Any, name: str) -> RawTable:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    if duplicates := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(f'{name} has two columns named "{duplicates[0]}"; rename one')
    float32_names = frame.select_dtypes("float32").columns
    frame = frame.astype(dict.fromkeys(float32_names, str)).astype(dict.fromkeys(float32_names, float))

    def convert_column(column: Any) -> Cells:
        if column.dtype in ("int64", "float64"):
            return pl.Series(column.to_numpy(copy=True), nan_to_null=True)
        if column.dtype in ("string", "str"):
            with suppress(TypeError, ValueError):  # a missing cell, or an unpaired surrogate
                return pl.Series(column.astype(object).tolist(), dtype=pl.String)
        # Through Python objects: pl.from_pandas needs pyarrow, and fails on mixed cells.
        values: list[Any] = column.astype(object).where(column.notna(), None).tolist()
        return values

    columns = {str(title): convert_column(column) for title, column in frame.items()}
    return RawTable(name, columns, range(1, len(frame) + 1), "pandas")
