"""Loading CSV and TSV files, and any other grid of text cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.files import open_text
from evaltools.tables.headers import MAX_HEADER_SEARCH_ROWS, find_header
from evaltools.tables.lines import iter_lines
from evaltools.tables.raw import PARSE_BLOCK_ROW_COUNT, RawTable, concatenate_blocks

FORMULA_PATTERN = r"^'*(?:\s*[=+\-@＝＋－＠]|[\t\r])"
"""A cell that a spreadsheet would evaluate, with or without escaping quotes before it."""
ESCAPED_FORMULA_PATTERN = f"^'({FORMULA_PATTERN.removeprefix('^')})"


def load_delimited_file(path: Path, expected_names: set[str]) -> RawTable:
    """Load a CSV or TSV file. `expected_names` identify its delimiter and its header row."""
    with open_text(path) as file:
        raw = _load_delimited_text(iter_lines(file, path), str(path), expected_names)
    if not _is_written_by_evaltools(path):
        return replace(raw, is_foreign_csv=True)
    columns = {name: unescape_formulas(pl.Series(cells, dtype=pl.String)) for name, cells in raw.columns.items()}
    return replace(raw, columns={**columns})


def unescape_formulas(texts: pl.Series) -> pl.Series:
    """Remove the leading quote that keeps a spreadsheet from evaluating a cell."""
    return texts.str.replace(ESCAPED_FORMULA_PATTERN, "$1")


def _is_written_by_evaltools(path: Path) -> bool:
    """`write_table` starts with a byte-order mark and a quoted name, which spreadsheets and pandas do not."""
    with path.open("rb") as file:
        return file.read(4) == b'\xef\xbb\xbf"'


def _load_delimited_text(lines: Iterator[str], name: str, expected_names: set[str]) -> RawTable:
    csv.field_size_limit(2**31 - 1)  # the default of 128 kB is less than a long context
    first_lines = list(islice(lines, MAX_HEADER_SEARCH_ROWS))
    delimiters = "\t,;|" if ".tsv" in name.lower() else ",;\t|"
    headers = {
        delimiter: find_header(csv.reader(first_lines, delimiter=delimiter), expected_names) for delimiter in delimiters
    }
    ranks = {
        delimiter: (header.is_certain, header.known_count > 0, -header.row_index, header.known_count)
        for delimiter, header in headers.items()
    }
    delimiter = max(delimiters, key=ranks.__getitem__)
    header_index = headers[delimiter].row_index
    # A file typed as `id, input` has that space in every row; in any other, a leading space is content.
    header_line = first_lines[header_index] if first_lines else ""
    is_padded = header_line.count(f"{delimiter} ") == header_line.count(delimiter) > 0

    def iter_rows() -> Iterator[list[str]]:
        row_count = 0
        try:
            for row in csv.reader(
                chain(first_lines, lines), delimiter=delimiter, skipinitialspace=is_padded, strict=True
            ):
                row_count += 1
                yield row
        except csv.Error as error:
            raise InputError(
                f"{name} row {row_count + 1}: a quoted cell is broken ({error}); "
                'put quotes around the whole cell and write each " inside it as ""'
            ) from None

    return load_grid(iter_rows(), header_index, name)


def load_grid(grid: Iterable[Sequence[str | None]], header_index: int, name: str) -> RawTable:
    """Load the table whose header is the row at `header_index`."""
    rows = iter(grid)
    header_row = next(islice(rows, header_index, None), [])
    header = [(cell or "").strip() for cell in header_row]
    titles = [title or f"column_{number}" for number, title in enumerate(header, 1)]
    if duplicates := [title for title, count in Counter(titles).items() if count > 1]:
        raise InputError(f'{name} row {header_index + 1}: two columns are named "{duplicates[0]}"; rename one')

    def iter_blocks() -> Iterator[RawTable]:
        numbered_rows = enumerate(rows, header_index + 2)
        while block := list(islice(numbered_rows, PARSE_BLOCK_ROW_COUNT)):
            filled_rows = {number: row for number, row in block if any(map(str.strip, filter(None, row)))}
            for number, row in filled_rows.items():
                if row == header_row and len(row) > 1:
                    raise InputError(f"{name} row {number} repeats the header; remove it")
                if any(row[len(header) :]):
                    raise InputError(
                        f"{name} row {number}: {len(row)} cells under a header of {len(header)}; "
                        "put quotes around any cell that holds the separator"
                    )
            columns = zip(titles, zip_longest(*filled_rows.values()), strict=False)
            yield RawTable(name, {title: list(cells) for title, cells in columns}, list(filled_rows), "sheet")

    raw = concatenate_blocks(iter_blocks(), RawTable(name, {}, [], "sheet"))
    blank_cells: list[Any] = [None] * len(raw.row_numbers)
    columns = {title: raw.columns.get(title, blank_cells) for title in titles}
    # An unnamed first column is the row index that pandas writes; a later one is kept if it holds anything.
    kept_titles = [title for index, title in enumerate(titles) if header[index] or (index and any(columns[title]))]
    return replace(raw, columns={title: columns[title] for title in kept_titles})
