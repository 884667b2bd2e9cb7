"""An xlsx file's visible worksheets, as rows of displayed text.

openpyxl reads the workbook's structure and styles, through attributes that are not public, so pyproject.toml bounds
its version. The cells are read here, since no reader gives cached values, formulas, number formats and merged ranges
in one streaming pass.
"""

import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from string import digits
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring
from zipfile import BadZipFile, ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import CALENDAR_MAC_1904, from_ISO8601, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.utils.exceptions import InvalidFileException
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from evaltools.errors import InputError
from evaltools.progress import track_progress
from evaltools.tables.number_formats import apply_number_format

_ERROR_PLACEHOLDER = "#"
"""Stands for a cell with no usable value, so that its row is not taken for blank."""

_NAMESPACE = f"{{{SHEET_MAIN_NS}}}"
_VALUE_TAG, _FORMULA_TAG, _INLINE_STRING_TAG, _TEXT_TAG, _RUN_TAG = (
    _NAMESPACE + name for name in ("v", "f", "is", "t", "r")
)
_BLOCK_BYTES = 1 << 14
# openpyxl's entry for the accounting format lacks the separators between its sections.
_BUILTIN_FORMATS = BUILTIN_FORMATS | {44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'}
_PARSE_ERRORS = (BadZipFile, InvalidFileException, OSError, EOFError, zlib.error, SyntaxError, LookupError)


class MergedRange(NamedTuple):
    """The row indices and column indices of a merged cell."""

    rows: range
    columns: range


@dataclass(frozen=True)
class Worksheet:
    """A worksheet's cells, indexed from 0. A blank cell is None."""

    title: str
    rows: list[list[str | None]]
    merged_cell_ranges: list[MergedRange]
    errors: dict[tuple[int, int], str]
    """For each cell with no usable value, the cause and a hint."""

    def get_cell(self, row_index: int, column_index: int) -> str | None:
        row = self.rows[row_index] if row_index < len(self.rows) else []
        return row[column_index] if column_index < len(row) else None


def read_worksheets(path: Path) -> list[Worksheet]:
    """Return the visible worksheets of the workbook at `path`."""
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about features that saving would drop
            reader = _WorkbookReader(file, read_only=True, data_only=True, keep_links=False)
            reader.read()
            if not reader.wb.worksheets:
                raise ValueError("it has no worksheet in the standard format")
            return [_read_worksheet(reader, sheet) for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"]
    except (*_PARSE_ERRORS, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}); save it again as .xlsx") from None


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """openpyxl's own method is several times slower, and corrupts escaped text such as `_x005F_x0041_`."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            items = _PartParser(self.archive, part.PartName[1:]).iter_children(".")
            self.shared_strings = [_read_rich_text(item) for item in items if item.tag == f"{_NAMESPACE}si"]


class _PartParser:
    """Parses an XML part of a workbook in blocks. `iterparse` spends most of its time on an event for each element."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive, self._name, self._builder = archive, name, TreeBuilder()
        self.document = self._builder.start("document", {})
        """The parent of the root element, which gives access to the tree while it is built."""

    def iter_children(self, path: str) -> Iterator[Element]:
        """Yield and remove the children of the element at `path` from the root."""
        parser, block_count = (
            XMLParser(target=self._builder),
            self._archive.getinfo(self._name).file_size // _BLOCK_BYTES,
        )
        with self._archive.open(self._name) as source:
            for block in track_progress(iter(partial(source.read, _BLOCK_BYTES), b""), block_count + 1, "Reading"):
                parser.feed(block)
                if (parent := self.document.find(f"*/{path}")) is not None:
                    yield from parent[:-1]  # The last child may be incomplete.
                    del parent[:-1]
        parser.close()
        yield from self.document.iterfind(f"*/{path}/*")


def _read_rich_text(element: Element) -> str:
    """Join the runs of a shared or inline string, without its phonetic guides."""
    text = element.findtext(_TEXT_TAG, "")
    for run in element.findall(_RUN_TAG):
        text += run.findtext(_TEXT_TAG, "")
    return text


class _UnusableCellError(Exception):
    """The message gives the cause and a hint."""


class _CellReader:
    """Reads the displayed text of a workbook's cells."""

    def __init__(self, reader: Any) -> None:
        workbook = reader.wb
        format_by_id = _BUILTIN_FORMATS | dict(enumerate(workbook._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        self._format_by_style = [format_by_id.get(style.numFmtId) for style in workbook._cell_styles]
        self._shared_strings: list[str] = reader.shared_strings
        self._epoch = workbook.epoch
        # Libraries that write formulas store 0 as each result, and ask the application to calculate on opening.
        calculation = fromstring(reader.archive.read(reader.parser.workbook_part_name)).find(f"{_NAMESPACE}calcPr")
        self._is_uncalculated = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
        self._format_cached_number = lru_cache(maxsize=1 << 14)(self._format_number)

    def read_text(self, cell: Element) -> str | None:
        data_type, value = cell.get("t", "n"), cell.findtext(_VALUE_TAG)
        if data_type == "s" and value:
            text = self._shared_strings[int(value)]
        elif data_type == "inlineStr":
            string = cell.find(_INLINE_STRING_TAG)
            text = "" if string is None else _read_rich_text(string)
        elif data_type == "e":
            raise _UnusableCellError(f"holds the error {value}; correct the formula, or clear the cell")
        # A formula whose result is the empty text has the type "str".
        elif data_type == "n" and cell.find(_FORMULA_TAG) is not None and self._lacks_result(value):
            raise _UnusableCellError(
                "holds a formula with no calculated value; recalculate and save the workbook in a spreadsheet "
                "application, or replace the formula with its value"
            )
        elif not value:
            return None
        elif data_type in ("n", "d"):
            return self._format_cached_number(value, data_type, cell.get("s"))
        else:
            text = str(bool(int(value))).upper() if data_type == "b" else value
        return unescape(text) if "_x" in text else text

    def _lacks_result(self, value: str | None) -> bool:
        return not value or (self._is_uncalculated and float(value) == 0)

    def _format_number(self, value: str, data_type: str, style_id: str | None) -> str:
        if data_type == "d":
            number = to_excel(from_ISO8601(value), self._epoch)
        else:
            number = float(value) if "." in value or "e" in value.lower() else int(value)
        number_format = self._format_by_style[int(style_id or 0)]
        try:
            return apply_number_format(number, number_format, self._epoch == CALENDAR_MAC_1904)
        except (ValueError, ArithmeticError) as error:
            raise _UnusableCellError(f"cannot be read as displayed ({error}); enter it as text") from None


def _read_worksheet(reader: Any, sheet: Any) -> Worksheet:
    read_text, parser = _CellReader(reader).read_text, _PartParser(reader.archive, sheet._worksheet_path)
    rows: list[list[str | None]] = []
    errors = {}
    row_number = 0
    for row_element in parser.iter_children(f"{_NAMESPACE}sheetData"):
        # A row or a cell without an address follows the previous one.
        row_number, column_number = int(float(row_element.get("r", row_number + 1))), 0
        row: list[str | None] = []
        for cell in row_element:
            address = cell.get("r")
            column_number = column_index_from_string(address.rstrip(digits)) if address else column_number + 1
            try:
                text = read_text(cell)
            except _UnusableCellError as error:
                text, errors[row_number - 1, column_number - 1] = _ERROR_PLACEHOLDER, str(error)
            if text:
                row += [None] * (column_number - len(row))
                row[column_number - 1] = text
        if row:
            rows += [[] for _ in range(row_number - len(rows))]
            rows[row_number - 1] = row
    areas = parser.document.iterfind(f"*/{_NAMESPACE}mergeCells/*")
    merged_cell_ranges = [
        MergedRange(range(top - 1, bottom), range(left - 1, right))
        for left, top, right, bottom in (range_boundaries(area.get("ref")) for area in areas)
    ]
    return Worksheet(sheet.title, rows, merged_cell_ranges, errors)
