"""A workbook's numbers and dates as the text that the sheet displays."""

import re
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from xlfmt import format_value

from evaltools.tables.raw import FormattedCell

_LITERAL_PATTERN = r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]'
_SECONDS_PER_DAY = 86_400
_SYSTEM_FORMATS = {
    # These follow the viewer's regional settings, which the file does not record, so dates are read as ISO 8601.
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd h:mm",
    r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy": r"dddd\,\ mmmm\ d\,\ yyyy",
}


def apply_number_format(value: float, number_format: str | None, date1904: bool) -> str:
    """Format `value` with `number_format`, which is None if the file leaves it to the viewer. Raises ValueError."""
    if number_format in ("General", "@"):
        # The sheet rounds these to the column's width, which would lose data.
        if value == 0 or 1e-9 <= abs(value) < 1e21:
            return _format_positional(value)
        return _create_cell(f"{value:.15G}", _format_positional(value), is_plain_number=True)
    code, is_date, is_plain, unit_seconds = _parse_format(number_format)
    if is_date and value < 0 and not date1904:
        raise ValueError("is a negative date or time, which the sheet cannot display")
    # A sheet displays 9:30:45 as 9:30, where xlfmt would round up.
    displayed_value = (
        round(value * _SECONDS_PER_DAY) // unit_seconds * unit_seconds / _SECONDS_PER_DAY if unit_seconds else value
    )
    full_value = str(format_value(value, "yyyy-mm-dd hh:mm:ss", date1904)) if is_date else _format_positional(value)
    return _create_cell(format_value(displayed_value, code, date1904).strip(), full_value, is_plain)


def _create_cell(text: str, value: str, is_plain_number: bool) -> FormattedCell:
    cell = FormattedCell(text)
    cell.value, cell.is_plain_number = value, is_plain_number
    return cell


def _format_positional(value: float) -> str:
    """Format `value` with a workbook's 15 significant digits and no exponent."""
    text = str(value) if isinstance(value, int) else f"{value:.15G}"
    return f"{Decimal(text):f}" if "E" in text else text


class _NumberFormat(NamedTuple):
    code: str
    is_date: bool
    is_plain_number: bool
    unit_seconds: int | None
    """The smallest displayed unit of a time that hides its seconds."""


@cache
def _parse_format(number_format: str | None) -> _NumberFormat:
    if number_format is None:
        raise ValueError("has a regional number format that the file does not define")
    code = _SYSTEM_FORMATS.get(number_format, number_format)
    symbols = re.sub(_LITERAL_PATTERN, "", code, flags=re.I).lower()
    is_date = bool(re.search("[ymdhs]", symbols))
    locale = re.search(r"\[\$-([\w-]+)", code)
    is_english = not locale or re.fullmatch(r"(?i)[0-9a-f]*09|f[48]00|en(-\w+)?|x-sys\w+", locale[1])
    if is_date and not is_english and re.search("mmm|ddd|aaa|[ge]|am/pm", symbols):
        raise ValueError(f"has the format {number_format}, whose names are in a language other than English")
    if is_date:  # xlfmt drops a date's unescaped points and commas
        code = re.sub(rf"({_LITERAL_PATTERN})|(\.(?!0)|,)", lambda match: match[1] or f"\\{match[2]}", code)
    is_plain = bool(re.fullmatch(r"[#,]*0?(\.[0#]+)?(E[+-]0+)?", code.partition(";")[0].removesuffix("_)")))
    unit_seconds = None if "s" in symbols or "h" not in symbols else 60 if re.search(r"h\W*m", symbols) else 3600
    return _NumberFormat(code, is_date, is_plain, unit_seconds)
