"""Mapping a table's column names to canonical names, and parsing named columns with located errors."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import polars as pl

from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.tables import parsers
from evaltools.tables.column_names import CASE_NAMES, describe_near_miss, find_near_miss, normalize_column_name
from evaltools.tables.json_values import dump_json
from evaltools.tables.loaders import load_raw_table
from evaltools.tables.raw import Cells, RawTable, Source
from evaltools.tables.schema import CASE_COLUMNS, OUTPUT_COLUMNS

ColumnMapping = Mapping[str, str] | None
"""Maps a table's column names to canonical names."""

_KNOWN_COLUMNS = CASE_COLUMNS | OUTPUT_COLUMNS
_MATCHED_TEXT_COLUMNS = ("reference", "must_contain", "must_not_contain")


def load_table(
    source: Source,
    name: str,
    columns: ColumnMapping = None,
    strict: bool = True,
    known_columns: Collection[str] = _KNOWN_COLUMNS,
    extra_columns: Collection[str] = (),
) -> RawTable:
    """Load `source` with canonical column names: those in `known_columns` and `extra_columns`.

    Unless `strict`, `columns` may have entries for another table.
    """
    known_names = [*known_columns, *extra_columns]
    raw = load_raw_table(source, name, [*known_names, *(columns or {})])
    unmapped_columns = dict(raw.columns)
    mapped_columns: dict[str, Cells] = {}
    for source_name, canonical_name in (columns or {}).items():
        _validate_mapping_target(raw, source_name, canonical_name, known_names)
        if (cells := _pop_column(raw, unmapped_columns, source_name)) is not None:
            mapped_columns[canonical_name] = cells
        elif strict:
            raise InputError(
                f'{raw.name} has no column "{source_name}" to read as {canonical_name}; '
                f"it has {format_truncated_list([*unmapped_columns], 12)}"
            )
    all_columns = dict(mapped_columns)
    for title, cells in unmapped_columns.items():
        column_name = normalize_column_name(title) if normalize_column_name(title) in known_names else title.strip()
        if column_name == "*" or (column_name.startswith("^") and column_name.endswith("$")):  # a polars selector
            raise InputError(f'{raw.name} has a column named "{column_name}", which cannot be used; rename it')
        if column_name in mapped_columns:
            column_name = f"original_{column_name}"
        if column_name in all_columns:
            raise InputError(f'{raw.name} has two columns that read as "{column_name}"; rename one')
        all_columns[column_name] = cells
    raw = replace(raw, columns=all_columns)
    return _restore_integer_columns(raw) if raw.is_foreign_csv else raw


def _validate_mapping_target(raw: RawTable, source_name: str, canonical_name: str, known_names: list[str]) -> None:
    if canonical_name in known_names:
        return
    if canonical_name == source_name and (intended_name := find_near_miss(canonical_name, CASE_NAMES)):
        raise InputError(f"{raw.name}: {describe_near_miss(canonical_name, intended_name)}")
    if get_close_matches(canonical_name, known_names, cutoff=0.85):
        raise make_unknown_name_error(f'column to read "{source_name}" as,', canonical_name, known_names)


def _pop_column(raw: RawTable, unmapped_columns: dict[str, Cells], source_name: str) -> Cells | None:
    """Remove and return the column `source_name`, which may be a dotted path such as `response.text`."""
    for title in (source_name, *unmapped_columns):
        if title in unmapped_columns and normalize_column_name(title) == normalize_column_name(source_name):
            return unmapped_columns.pop(title)
    root_name, *keys = source_name.split(".")
    values: list[Any] = list(raw.columns.get(root_name, []))
    for key in keys:
        values = [value.get(key) if isinstance(value, Mapping) else None for value in values]
    if all(value is None for value in values):
        return None
    unmapped_columns.pop(root_name, None)
    return values


def _restore_integer_columns(raw: RawTable) -> RawTable:
    """Undo pandas' conversion to floats of integer columns that have a blank.

    In a column that is matched against outputs, `5.0` may be a version number, so it is rejected as ambiguous.
    """
    columns = dict(raw.columns)
    for name, cells in raw.columns.items():
        if name == "output" or not isinstance(cells, pl.Series) or not _is_pandas_integer_column(cells):
            continue
        columns[name] = integers = cells.str.strip_suffix(".0")
        if name in _MATCHED_TEXT_COLUMNS and (index := parsers.find_first_true(cells != "")) is not None:
            raise InputError(
                f"{raw.format_location(index)}: {name} is {cells[index]}, which is also how pandas writes "
                f'{integers[index]} in a column with blanks; write ["{cells[index]}"] if the decimal is intended, '
                f'or else {integers[index]} (in pandas, use .astype("Int64") before to_csv)'
            )
    return replace(raw, columns=columns)


def _is_pandas_integer_column(cells: pl.Series) -> bool:
    pattern = r"^(-?(0|[1-9][0-9]*)\.0)?$"
    return (
        cells.dtype == pl.String
        and all(part.str.contains(pattern).all() for part in (cells[:20], cells))
        and (cells.fill_null("") == "").any()
    )


def require_column(raw: RawTable, column: str, reason: str) -> None:
    """Raise InputError, quoting `reason`, if `raw` lacks `column`."""
    if column not in raw.columns:
        raise InputError(
            f'{raw.name} has no "{column}" column ({reason}); it has {format_truncated_list([*raw.columns], 12)}. '
            f'Rename one, or map it with columns={{"your name": "{column}"}} in Python '
            f"or --column yours={column} on the command line"
        )


def read_column(raw: RawTable, name: str, parser: parsers.ColumnParser) -> pl.Series:
    """Parse one column of `raw`, or raise InputError with the location of its first invalid cell."""
    try:
        return parser(raw.columns[name], raw.source_format)
    except parsers.InvalidCellError as error:
        raise InputError(
            f"{raw.format_location(error.index)}: {name} is {dump_json(error.value)[:80]}; {error.hint}"
        ) from None


def order_columns(names: Collection[str], known_names: Collection[str]) -> list[str]:
    """Return `names` with the known ones first, in the order of `known_names`."""
    return [name for name in known_names if name in names] + [name for name in names if name not in known_names]


def parse_columns(raw: RawTable, known_parsers: Mapping[str, parsers.ColumnParser], names: list[str]) -> pl.DataFrame:
    """Parse the columns `names` of `raw`. Without an `id` column, rows are numbered from 1."""
    columns = {"id": pl.int_range(1, len(raw.row_numbers) + 1, eager=True).cast(pl.String)}
    for name in order_columns(names, known_parsers):
        columns[name] = read_column(raw, name, known_parsers.get(name, parsers.parse_untyped_column))
    if columns["id"].has_nulls():
        index = columns["id"].is_null().arg_true()[0]
        raise InputError(f"{raw.format_location(index)}: id is blank; give every row an id, or remove the row")
    return pl.DataFrame(columns)


def reject_duplicate_keys(raw: RawTable, keys: pl.DataFrame, hint: str) -> None:
    """Raise InputError for the first repeated row of `keys`, whose first column is `id`."""
    if keys["id"].n_unique() == keys.height:
        return
    index = parsers.find_first_true(keys.select(~pl.struct(pl.all()).is_first_distinct()).to_series())
    if index is not None:
        first_index = keys.rows().index(keys.row(index))
        raise InputError(
            f'{raw.format_location(index)}: duplicate id "{keys["id"][index]}", '
            f"first seen in {raw.location_unit} {raw.row_numbers[first_index]}; {hint}"
        )
