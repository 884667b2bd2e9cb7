"""Applying a table of corrected cases to a suite."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from evaltools.errors import InputError, make_unknown_name_error
from evaltools.tables import parsers
from evaltools.tables.columns import load_table, read_column, require_column
from evaltools.tables.delimited import unescape_formulas
from evaltools.tables.raw import RawTable, Source
from evaltools.tables.read import parse_cases, read_cases
from evaltools.tables.records import canonicalize_column, decode_column, to_rows
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS
from evaltools.tables.write import format_spreadsheet_column

CONTEXT_COLUMN_PREFIX = "flip_"
"""The prefix of columns that are exported for the reviewer's information and are not part of a case."""


class _CorrectedColumn(NamedTuple):
    values: pl.Series
    may_be_edited: pl.Series


def apply_corrections(cases: Source, corrections: Source) -> pl.DataFrame:
    """Return `cases` with the cells in `corrections` replacing those of the cases with the same id.

    Parameters
    ----------
    cases : path, DataFrame or list of dict
        The suite. It is not modified.
    corrections : path, DataFrame or list of dict
        An `id` column and the columns to change. A blank cell unsets the value; columns named ``flip_*`` are ignored.

    Returns
    -------
    polars.DataFrame
        The corrected cases, as `read_cases` returns them. Save them with `write_table`.

    Raises
    ------
    InputError
        If an id is unknown or repeated, a column is unknown, or a corrected cell is invalid.

    Examples
    --------
    >>> cases = [{"id": "a", "reference": "30 days"}, {"id": "b", "reference": "yes"}]
    >>> et.apply_corrections(cases, [{"id": "a", "reference": "14 days"}])["reference"].to_list()
    ['14 days', 'yes']
    """
    frame, raw = read_cases(cases), load_table(corrections, "corrections")
    require_column(raw, "id", "it says which case each row corrects")
    case_indices, rows = _find_case_indices(raw, frame), to_rows(frame)
    known_names = {*frame.columns, *CASE_COLUMNS, *NOTE_COLUMNS}
    for name in raw.columns:
        if name == "id" or (name.startswith(CONTEXT_COLUMN_PREFIX) and name not in frame.columns):
            continue
        if name not in known_names:
            raise make_unknown_name_error(f"column in {raw.name},", name, known_names)
        current = frame[name][case_indices] if name in frame.columns else _make_null_column(name, raw)
        corrected = _parse_corrected_column(raw, current)
        is_different = canonicalize_column(corrected.values).ne_missing(canonicalize_column(current))
        corrected_values = decode_column(corrected.values)
        for row_index in (corrected.may_be_edited & is_different).arg_true():
            rows[case_indices[row_index]][name] = corrected_values[row_index]
    return parse_cases(load_table(rows, "cases"), check_names=False)


def _make_null_column(name: str, raw: RawTable) -> pl.Series:
    return pl.Series(name, [None] * len(raw.row_numbers), pl.String)


def _find_case_indices(corrections: RawTable, cases: pl.DataFrame) -> list[int]:
    """Return the index in `cases` of each row of `corrections`, matched on `id`."""
    index_by_id = {case_id: index for index, case_id in enumerate(cases["id"])}
    case_indices: dict[str, int] = {}
    corrected_ids = _parse_corrected_column(corrections, _make_null_column("id", corrections)).values
    for row_index, case_id in enumerate(corrected_ids):
        location = corrections.format_location(row_index)
        if case_id not in index_by_id:
            raise InputError(f'{location}: no case has the id "{case_id or ""}"; correct the id or remove the row')
        if case_id in case_indices:
            raise InputError(f'{location}: an earlier row corrects "{case_id}" too; keep one row per id')
        case_indices[case_id] = index_by_id[case_id]
    return list(case_indices.values())


def _parse_corrected_column(raw: RawTable, current: pl.Series) -> _CorrectedColumn:
    """Parse the column of `raw` that corrects `current`.

    CSV does not record whether `3` was a number or a text, so a cell that is as `write_table` wrote it is not parsed.
    """
    name, may_be_edited = current.name, pl.repeat(True, len(current), eager=True)
    default_parser: parsers.ColumnParser = parsers.parse_untyped_column
    if raw.source_format == "sheet":
        texts = parsers.parse_text(raw.columns[name], raw.source_format)
        exported = format_spreadsheet_column(current).cast(pl.String)
        may_be_edited = texts.ne_missing(exported) & texts.ne_missing(unescape_formulas(exported))
        raw = replace(raw, columns={name: unescape_formulas(texts).set(~may_be_edited, None)})
        default_parser = parsers.parse_text if current.dtype == pl.String else default_parser
    return _CorrectedColumn(read_column(raw, name, CASE_COLUMNS.get(name, default_parser)).alias(name), may_be_edited)
