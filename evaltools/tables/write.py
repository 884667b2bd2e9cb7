"""Writing a table for spreadsheets and other tools."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import polars as pl

from evaltools.errors import InputError
from evaltools.files import StrPath, open_atomic_writer
from evaltools.progress import show_progress
from evaltools.tables import parsers
from evaltools.tables.delimited import FORMULA_PATTERN
from evaltools.tables.json_values import dump_json
from evaltools.tables.output_paths import (
    check_existing_content,
    check_output_file,
    find_project_inputs,
    is_result_table,
)
from evaltools.tables.records import decode_column, iter_jsonl_blocks
from evaltools.tables.schema import EXPECTATION_COLUMNS

_NEGATIVE_NUMBER_PATTERN = r"^-[0-9]+(?:\.[0-9]+)?$"


@show_progress("Writing")
def write_table(frame: pl.DataFrame, path: StrPath) -> Path:
    """Write a frame atomically as CSV, JSON Lines or Parquet.

    A table of cases may replace the `cases` file of eval.toml. Failures and flips may replace only failures and flips.

    Parameters
    ----------
    frame : polars.DataFrame
        The table to write.
    path : str or path-like
        The destination, whose suffix selects the format: ``.csv``, ``.jsonl`` or ``.parquet``. In CSV, lists are JSON
        arrays, and a text that a spreadsheet would evaluate as a formula gets a leading ``'``.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    InputError
        If the suffix is unsupported, or `path` is a file of a run or baseline, stored labels, or an input that
        eval.toml names.

    Examples
    --------
    >>> cases = et.read_cases([{"id": "a", "input": "=1+1"}])
    >>> et.read_cases(et.write_table(cases, "written_cases.csv")).equals(cases)
    True
    """
    file = Path(path).expanduser()
    check_table_suffix(file)
    if not isinstance(frame, pl.DataFrame):
        raise InputError(f"cannot write a {type(frame).__name__}; give a polars frame, such as et.read_cases returns")
    names = set(frame.columns)
    has_results = is_result_table(names)
    may_have_cases = (
        not has_results and not names & {"output", "sample"} and names & {"id", "input", *EXPECTATION_COLUMNS}
    )
    check_output_file(file, find_project_inputs(exclude=["cases"] if may_have_cases else []) if file.exists() else [])
    if has_results:
        check_existing_content(file, "table")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open_atomic_writer(file) as stream:
            _write_frame(frame, file.suffix.lower(), stream)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot write {file} ({error}); cast that column to text, or use .parquet") from None
    return file


def check_table_suffix(file: Path) -> None:
    """Raise InputError unless the suffix of `file` selects a format that `write_table` supports."""
    if file.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"cannot write {file}; end its name in .csv, .jsonl or .parquet")


def _write_frame(frame: pl.DataFrame, suffix: str, stream: BinaryIO) -> None:
    if suffix == ".csv":
        titles = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
        sheet = pl.DataFrame(
            [format_spreadsheet_column(column).alias(title) for column, title in zip(frame, titles, strict=True)]
        )
        # The byte-order mark makes Excel read UTF-8; the quotes keep a `;` or a tab from starting a new cell.
        sheet.write_csv(stream, include_bom=True, quote_style="non_numeric")
    elif suffix == ".jsonl":
        stream.writelines(iter_jsonl_blocks(frame))
    else:
        frame.write_parquet(stream)


def format_spreadsheet_column(column: pl.Series) -> pl.Series:
    """Return `column` as it is written to CSV: nested values as JSON, and formulas escaped."""
    if column.dtype.is_nested():
        column = parsers.build_string_column(
            [value if value is None or isinstance(value, str) else dump_json(value) for value in decode_column(column)]
        )
    is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum)
    return _escape_formulas(column.cast(pl.String)) if is_text else column


def _escape_formulas(texts: pl.Series) -> pl.Series:
    is_formula = texts.str.contains(FORMULA_PATTERN) & ~texts.str.contains(_NEGATIVE_NUMBER_PATTERN)
    return ("'" + texts).zip_with(is_formula.fill_null(False), texts)
