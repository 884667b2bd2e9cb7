"""Locating the header among the first rows of a sheet."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from evaltools.tables.column_names import COLUMN_SYNONYMS, normalize_column_name
from evaltools.tables.schema import CASE_COLUMNS, OUTPUT_COLUMNS

MAX_HEADER_SEARCH_ROWS = 50
SYNONYM_NAMES = frozenset(chain.from_iterable(COLUMN_SYNONYMS.values()))

_MAIN_COLUMNS = frozenset({"id", "input", "output"})


class HeaderCandidate(NamedTuple):
    """The features of a row that decide whether it is the header."""

    row_index: int
    known_count: int = 0
    """The number of expected names in the row."""
    cell_count: int = 0
    """The number of filled cells, counting the unnamed index column that pandas writes."""
    has_number: bool = False
    has_main_column: bool = False
    """Whether it names `id`, `input` or `output`."""
    has_other_names: bool = False
    """Whether it has a mapped name or a synonym, or is all lowercase identifiers, as metadata rarely is."""

    @property
    def is_certain(self) -> bool:
        return self.known_count >= 2 and 2 * self.known_count > self.cell_count and not self.has_number


def find_header(rows: Iterable[Sequence[str | None]], expected_names: set[str]) -> HeaderCandidate:
    """Return the row with the most `expected_names`, unless that is a data row under an earlier header."""
    first_rows = [[(cell or "").strip() for cell in row] for row in islice(rows, MAX_HEADER_SEARCH_ROWS)]
    candidates = [_measure_row(index, row, expected_names) for index, row in enumerate(first_rows) if any(row)]
    best = max(candidates, key=lambda row: row.known_count, default=HeaderCandidate(0))
    preceding = [row for row in candidates if row.row_index < best.row_index]
    if not preceding:
        return best
    follows_blank_row = preceding[-1].row_index < best.row_index - 1
    follows_title = len(preceding) == 1 and (follows_blank_row or " " in first_rows[preceding[0].row_index][0])
    if best.cell_count == 1 and follows_title:
        return best
    is_standard = best.has_main_column and best.known_count >= 2 and not best.has_number

    def is_header(row: HeaderCandidate) -> bool:
        if row.is_certain or (row.cell_count > 1 and row.has_main_column and not best.has_main_column):
            return True
        if is_standard and not (row.has_main_column or row.has_other_names):
            return False
        if best.is_certain:
            return row.cell_count >= best.cell_count and not row.has_number and not follows_blank_row
        # Titles and metadata are narrower than the table. A header may leave a column of remarks unnamed.
        may_be_narrower = row.cell_count > 1 and (best.has_number or row.known_count > 0)
        return row.cell_count >= best.cell_count - may_be_narrower

    return next(filter(is_header, preceding), best)


def _measure_row(row_index: int, row: list[str], expected_names: set[str]) -> HeaderCandidate:
    cells = [cell for cell in row if cell]
    names = set(map(normalize_column_name, cells))
    known_names = names & expected_names
    has_index_column = len(cells) > 1 and not row[0]
    mapped_names = known_names - CASE_COLUMNS.keys() - OUTPUT_COLUMNS.keys()
    return HeaderCandidate(
        row_index,
        known_count=len(known_names),
        cell_count=len(cells) + has_index_column,
        has_number=any(re.fullmatch(r"[-+]?\d[\d.,:/-]*", cell) for cell in cells),
        has_main_column=not known_names.isdisjoint(_MAIN_COLUMNS),
        has_other_names=bool(mapped_names or names & SYNONYM_NAMES)
        or all(cell.isidentifier() and cell.islower() for cell in cells),
    )
