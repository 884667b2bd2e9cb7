"""Parsers of the columns that hold lists: references, phrases and document ids."""

import re
from itertools import chain
from typing import Any

import polars as pl

from evaltools.tables import cells as cell_parsers
from evaltools.tables.json_values import dump_json
from evaltools.tables.parsers import (
    STRING_LIST_DTYPE,
    InvalidCellError,
    build_string_list_column,
    cache_parser,
    is_all_text,
    map_cells,
    parse_text,
)
from evaltools.tables.python_literals import COLLECTION_PREFIX, is_collection_literal, is_text_collection
from evaltools.tables.raw import Cells, SourceFormat

_HANDWRITTEN_LIST = re.compile(r"""\s*\[\s*(['"“‘].*['"”’],?|[-\d.,\s]+)\s*\]\s*""", re.S)


def _is_all_text_lists(cells: Cells) -> bool:
    if isinstance(cells, pl.Series):
        return cells.dtype == STRING_LIST_DTYPE
    is_all_lists = set(map(type, cells)) - {type(None)} == {list}
    return is_all_lists and set(map(type, chain.from_iterable(filter(None, cells)))) <= {str}


def parse_text_or_list(cells: Cells, source_format: SourceFormat, is_phrases: bool = False) -> pl.Series:
    """Parse a text or a list of texts in each cell. The column holds strings unless some cell is a list.

    A list in another notation than JSON is rejected where it is probably a mistake. With `is_phrases` that is any
    Python collection, in a polars frame too, because a phrase that never matches disables `must_not_contain`.
    """

    def is_misformatted_list(text: str) -> bool:
        if is_phrases and source_format != "stored" and is_collection_literal(text):
            return True
        if source_format == "sheet" and _HANDWRITTEN_LIST.fullmatch(text):
            return True
        return source_format in ("sheet", "pandas") and is_text_collection(text)

    def parse_cell(value: Any) -> list[str] | None:
        if isinstance(value, str) and source_format != "records":
            items = cell_parsers.parse_json_array(value)
            if items is not None and all(isinstance(item, str) for item in items):
                value = items
            elif is_misformatted_list(value):
                raise ValueError(
                    f'write a list as a JSON array of texts, ["a", "b"], or this one text as {dump_json([value])[:80]}'
                )
        return cell_parsers.parse_text_items(value) or None

    if _is_all_text_lists(cells):
        return _drop_blank_items(build_string_list_column(cells) if isinstance(cells, list) else cells)
    column = parse_text(cells, source_format)
    indices = column.str.contains(COLLECTION_PREFIX).arg_true()
    candidates = column.gather(indices)
    if not any(text.lstrip(cell_parsers.WHITESPACE)[0] == "[" or is_misformatted_list(text) for text in candidates):
        return column
    if not is_all_text(cells):
        return build_string_list_column(map_cells(cells, parse_cell))
    try:
        lists = build_string_list_column(map_cells(candidates, parse_cell))
    except InvalidCellError as error:
        raise InvalidCellError(indices[error.index], error.value, error.hint) from None
    # A text is wrapped in a list only if parsing the resulting frame again would not return it unchanged.
    needs_wrapping = candidates.str.contains(cell_parsers.JSON_ARRAY_PREFIX).any() or (
        is_phrases and any(map(is_collection_literal, candidates))
    )
    if not needs_wrapping and lists.list.first().equals(candidates):
        return column
    wrapped = pl.select(pl.when(column.is_not_null()).then(pl.concat_list(pl.lit(column)))).to_series()
    list_indices = pl.int_range(len(column), len(column) + len(lists), eager=True)
    return pl.concat([wrapped, lists]).gather(pl.int_range(len(column), eager=True).scatter(indices, list_indices))


def _drop_blank_items(lists: pl.Series) -> pl.Series:
    items = pl.col("items").list.filter(pl.element().str.contains(r"\S"))
    return lists.to_frame("items").select(pl.when(items.list.len() > 0).then(items)).to_series()


def parse_id_list(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse document ids, always as a list; an empty list stays empty."""
    if not _is_all_text_lists(cells):
        return build_string_list_column(map_cells(cells, cache_parser(cell_parsers.parse_id_list)))
    lists = build_string_list_column(cells) if isinstance(cells, list) else cells
    identifier = pl.element().str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True).str.strip_chars()
    return lists.list.eval(identifier).list.filter(pl.element() != "")


def parse_required_id_list(cells: Cells, source_format: SourceFormat) -> pl.Series:
    """Parse document ids; an empty list is unset."""
    return _drop_blank_items(parse_id_list(cells, source_format))
