"""Parsing the `time` column of a match log. Only the order of the values is used."""

import polars as pl

from evaltools.tables import parsers
from evaltools.tables.raw import Cells, SourceFormat

_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_YEAR_FIRST_FORMATS = [f"%Y-%m-%d{time}{zone}" for time in _TIME_FORMATS for zone in ("", "%#z", " %#z", " UTC")]
_YEAR_LAST_FORMAT_GROUPS = [
    [f"{date}{time}" for time in _TIME_FORMATS] for date in ("%d-%m-%Y", "%m-%d-%Y", "%d %B %Y", "%B %d, %Y")
]
_HINT = "give every vote a time like 2026-03-14 09:30, or a number"


def parse_timestamps(column: Cells, source_format: SourceFormat) -> pl.Series:
    """Return numbers that sort in chronological order. A time without a zone is in UTC."""
    if isinstance(column, pl.Series) and column.dtype.is_temporal() and not column.has_nulls():
        return column.to_physical()
    raw_values = parsers.parse_identifier(parsers.get_unformatted(column), source_format)
    numbers = raw_values.cast(pl.Float64, strict=False).fill_nan(None)
    if not numbers.has_nulls():
        return numbers
    text = raw_values.str.replace(r"^(\d+)[./-](\d+)[./-](\d+)(?:T|,? +)?", "${1}-${2}-${3} ").str.strip_chars()
    # Without this, 03/04/26 would be read as the year 3.
    text = text.set(~text.str.contains(r"\d{4}").fill_null(False), None)
    format_groups = [_YEAR_FIRST_FORMATS] if text.str.contains(r"^\d{4}-").any() else _YEAR_LAST_FORMAT_GROUPS
    candidates = [_parse_with_formats(text, formats) for formats in format_groups]
    complete = [candidate for candidate in candidates if not candidate.has_nulls()]
    if not complete:
        index = min([*candidates, numbers], key=pl.Series.null_count).is_null().arg_true()[0]
        raise parsers.InvalidCellError(index, raw_values[index], _HINT)
    if (index := parsers.find_first_true(complete[0].rank("dense") != complete[-1].rank("dense"))) is not None:
        raise parsers.InvalidCellError(index, raw_values[index], f"the day or the month could come first; {_HINT}")
    return complete[0]


def _parse_with_formats(text: pl.Series, formats: list[str]) -> pl.Series:
    timestamps = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for time_format in formats:
        if timestamps.has_nulls():
            timestamps = timestamps.fill_null(
                text.str.to_datetime(time_format, time_unit="us", strict=False).to_physical()
            )
    return timestamps
