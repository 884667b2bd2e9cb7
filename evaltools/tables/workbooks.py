"""Selecting and validating the one table in a workbook."""

import re
from pathlib import Path

from openpyxl.utils import get_column_letter

from evaltools.errors import InputError, format_alternatives
from evaltools.tables.column_names import COLUMN_SYNONYMS, find_near_miss, normalize_column_name
from evaltools.tables.headers import MAX_HEADER_SEARCH_ROWS, find_header
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS, RESPONSE_COLUMNS
from evaltools.tables.worksheets import Worksheet, read_worksheets

_GROUPING_COLUMNS = {"capability", "cluster", "expected_behavior", "language", "model", "status", "row_labels"}
"""Names that head a summary or a list of choices as often as a table of cases."""
_CONTENT_COLUMNS = frozenset(
    {"input", "reference", *COLUMN_SYNONYMS["input"], *COLUMN_SYNONYMS["reference"], *RESPONSE_COLUMNS}
    | {name for name in CASE_COLUMNS if name.startswith(("must_", "expected_"))} - _GROUPING_COLUMNS
)
"""Names that only a table of cases or outputs has in its header."""
_DOCUMENTATION_TITLE = re.compile(
    r"(?i)\W*(read ?me|about|notes?|info|help|instructions|guide|legend|cover|meta(data)?|summary|lists|lookups?"
    r"|settings|change ?log|changes|(change|revision|version) history)\W*\d*"
)
_METADATA_KEY = re.compile(r"(last_)?(owner|author|version|date|title|created|updated|modified|review(ed|er))(_\w+)?:?")


def read_workbook(path: Path, expected_names: set[str]) -> tuple[list[list[str | None]], int]:
    """Return the rows of the one worksheet that holds a table, and the index of its header."""
    sheets = [sheet for sheet in read_worksheets(path) if sheet.rows]
    if not sheets:
        return [], 0
    for sheet in sheets:
        _fill_merged_rows(sheet)
    sheet = max(
        sheets,
        key=lambda sheet: (
            _has_content_header(sheet, expected_names),
            find_header(sheet.rows, expected_names).known_count,
            len(sheet.rows),
        ),
    )
    titles = [f'"{other.title}"' for other in sheets if other is sheet or _may_hold_cases(other, expected_names)]
    if len(titles) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {format_alternatives(titles, 'and')}, and only one is read; "
            "put all rows on one sheet, or hide or remove the sheets that are not to be read"
        )
    header_index = _find_header_index(sheet, expected_names)
    header = sheet.rows[header_index]
    # A cell to the right of the last name is in an unnamed column.
    header += [None] * (max(map(len, sheet.rows[header_index:])) - len(header))
    location = f'{path} sheet "{sheet.title}"'
    _resolve_error_cells(sheet, header_index, location)
    _reject_cells_merged_across_columns(sheet, header_index, location)
    return sheet.rows, header_index


def _find_header_index(sheet: Worksheet, expected_names: set[str]) -> int:
    header_index = find_header(sheet.rows, expected_names).row_index
    # A two-level header merges its single-level names downwards, so its last row has every name.
    merged_ends = [merged.rows[-1] for merged in sheet.merged_cell_ranges if header_index in merged.rows]
    return max([header_index, *(index for index in merged_ends if index < len(sheet.rows) and sheet.rows[index])])


def _fill_merged_rows(sheet: Worksheet) -> None:
    """Copy each merged value down its first column, into the rows that are not empty."""
    for merged in sheet.merged_cell_ranges:
        column_index = merged.columns[0]
        if (text := sheet.get_cell(merged.rows[0], column_index)) is not None:
            for row in filter(None, sheet.rows[merged.rows.start + 1 : merged.rows.stop]):
                row += [None] * (column_index + 1 - len(row))
                row[column_index] = text


def _get_first_rows(sheet: Worksheet) -> list[list[str]]:
    """Return the filled cells of the first non-empty rows, normalized like column names."""
    rows = [row for row in sheet.rows if row][:MAX_HEADER_SEARCH_ROWS]
    return [[normalize_column_name(cell) for cell in row if cell] for row in rows]


def _is_legend(sheet: Worksheet, expected_names: set[str]) -> bool:
    rows = _get_first_rows(sheet)
    return sum(row[0] in expected_names for row in rows) >= max(2, len(rows) / 2)


def _has_content_header(sheet: Worksheet, expected_names: set[str]) -> bool:
    header = sheet.rows[find_header(sheet.rows, expected_names | _CONTENT_COLUMNS).row_index]
    names = [normalize_column_name(cell) for cell in header if cell]
    has_content_name = any(name in _CONTENT_COLUMNS or find_near_miss(name, _CONTENT_COLUMNS) for name in names)
    return has_content_name and not _is_legend(sheet, expected_names)


def _may_hold_cases(sheet: Worksheet, expected_names: set[str]) -> bool:
    """Return whether skipping `sheet` could lose cases: true unless it is recognizably something else."""
    rows = _get_first_rows(sheet)
    if _has_content_header(sheet, expected_names):
        return len(rows) > 1
    if _DOCUMENTATION_TITLE.fullmatch(sheet.title) or _is_legend(sheet, expected_names):
        return False
    wide_rows = [row for row in rows if len(row) > 1]
    if len(wide_rows) < min(2, len(rows) / 2):  # prose
        return False
    header, *body = wide_rows
    is_metadata = all(len(row) == 2 for row in wide_rows) and any(_METADATA_KEY.fullmatch(row[0]) for row in wide_rows)
    has_only_numbers = not any(re.search(r"[^\W\d_]", cell) for row in body for cell in row[1:])
    is_summary = header[0] in _GROUPING_COLUMNS and (has_only_numbers or _GROUPING_COLUMNS.issuperset(header))
    return not (is_metadata or is_summary)


def _resolve_error_cells(sheet: Worksheet, header_index: int, location: str) -> None:
    """Raise InputError for a cell of the table that has no value; in a column of notes, clear it instead."""
    for (row_index, column_index), cause in sheet.errors.items():
        if row_index < header_index:
            continue
        if normalize_column_name(sheet.get_cell(header_index, column_index)) not in NOTE_COLUMNS:
            raise InputError(f"{location}: cell {_format_address(row_index, column_index)} {cause}")
        sheet.rows[row_index][column_index] = None


def _reject_cells_merged_across_columns(sheet: Worksheet, header_index: int, location: str) -> None:
    for merged in sheet.merged_cell_ranges:
        row_index, column_index = merged.rows[0], merged.columns[0]
        names = list(filter(None, sheet.rows[header_index][merged.columns.start : merged.columns.stop]))
        if row_index > header_index and len(names) > 1 and sheet.get_cell(row_index, column_index):
            raise InputError(
                f"{location}: cell {_format_address(row_index, column_index)} is merged across the columns "
                f"{format_alternatives(names, 'and')}; unmerge it, or remove the row if it is a heading or a note"
            )


def _format_address(row_index: int, column_index: int) -> str:
    return f"{get_column_letter(column_index + 1)}{row_index + 1}"
