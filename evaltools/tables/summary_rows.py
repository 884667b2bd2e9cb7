"""Detecting total rows, which must not become cases."""

import re

import polars as pl

from evaltools.errors import InputError
from evaltools.tables import parsers
from evaltools.tables.json_values import dump_json
from evaltools.tables.raw import RawTable

_TOTAL = r"(?:(?:grand|sub)[ -]?)?totals?|totale|totaal|gesamt(?:summe)?|summe|итого|合计|合計|总计|総計"
_AGGREGATE = r"sum|average|avg|mean|median|count|overall|summary|(?:\S+ ){1,2}total|total(?: [^\W\d]+){1,3}"
_SUFFIX = r"(?: (?:cases|rows|questions|tests))?\s*:?\s*(?:\([^()]*\)|\d+(?: \w+)?)?"
_TOTAL_LABEL = rf"(?i)^\s*(?:{_TOTAL}){_SUFFIX}\s*$"
_SUMMARY_LABEL = rf"(?i)^\s*(?:{_TOTAL}|{_AGGREGATE}){_SUFFIX}\s*$"
_NUMBER_OR_BLANK = r"^\W*(?:\d[\d\s.,:]*\W*(?:cases|rows|questions|tests|items)?)?$"
_SENTENCE = r"\?|\S+\s+\S+\s+\S"


def reject_summary_rows(raw: RawTable) -> None:
    """Raise InputError for a row whose first filled cell is a label such as `Total`, unless it resembles a case."""
    if len(raw.row_numbers) < 2 or not raw.columns:
        return
    first_name, *other_names = raw.columns
    labels = _parse_texts(raw, first_name)
    for name in other_names:
        if labels.has_nulls():
            labels = labels.zip_with(labels.is_not_null(), _parse_texts(raw, name))
    row_indices = labels.str.contains(_SUMMARY_LABEL).arg_true()
    if row_indices.is_empty():
        return
    table = pl.DataFrame({name: _parse_texts(raw, name) for name in raw.columns})
    text_counts = table.select((~pl.all().str.contains(_NUMBER_OR_BLANK)).sum()).row(0, named=True)
    text_columns = {name for name, count in text_counts.items() if 2 * count > table.height - 1}
    for index, row in zip(row_indices, table[row_indices].iter_rows(named=True), strict=True):
        label_column, label = next((name, cell) for name, cell in row.items() if cell is not None)
        other_texts = [cell for name, cell in row.items() if name != label_column and not _is_number_or_blank(cell)]
        if not re.match(_TOTAL_LABEL, label):
            # `mean` or `count` may be an id or an input, so the row must also lack text that most rows have.
            is_summary = not other_texts and bool(text_columns - {label_column})
        elif index == table.height - 1 and not label.islower():
            is_summary = not any(re.search(_SENTENCE, text) for text in other_texts)
        else:
            is_summary = not other_texts
        if is_summary:
            raise InputError(
                f"{raw.format_location(index)} looks like a total: {label_column} is {dump_json(label)}; "
                f"remove the row, or reword its {label_column} if it is a case"
            )


def _is_number_or_blank(cell: str | None) -> bool:
    return bool(re.match(_NUMBER_OR_BLANK, cell or ""))


def _parse_texts(raw: RawTable, name: str) -> pl.Series:
    try:
        return parsers.parse_text(raw.columns[name], raw.source_format)
    except parsers.InvalidCellError:  # reported with its location when the column is parsed
        return pl.repeat(None, len(raw.row_numbers), dtype=pl.String, eager=True)
