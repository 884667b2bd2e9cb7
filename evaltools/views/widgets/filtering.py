"""Row filtering for the explorers: facet counts, text search and the index that combines them."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.tables import parsers

Mask = NDArray[np.bool_]
RowIndices = NDArray[Any]
NULL_LABEL = "(not set)"
QUERY_TERM_PATTERN = r'([^\s:"]+:(?=\S))?(?:"([^"]*)"?|(\S+))'
"""Matches a `column:` prefix, then a phrase or a word. The report's script uses it too, so it must be valid there."""
_MAX_DISTINCT_NUMBERS = 24
_BIN_COUNT = 8


@dataclass(frozen=True)
class FacetColumn:
    """One value for each row or, with `row_indices`, any number of values, such as the checks that a row failed."""

    values: pl.Series
    row_indices: RowIndices | None = None

    @cached_property
    def flattened(self) -> "FacetColumn":
        """The column with lists exploded and objects serialized as JSON."""
        if self.values.dtype == parsers.NESTED_JSON_DTYPE:
            return FacetColumn(self.values.struct.field("json"))
        if self.values.dtype != parsers.STRING_LIST_DTYPE:
            return self
        items = self.values.list.unique().to_frame("item").with_row_index().explode("item", empty_as_null=True)
        return FacetColumn(items["item"], items["index"].to_numpy())


@dataclass(frozen=True)
class Facet:
    """A column encoded as indices into its `labels`."""

    labels: pl.Series
    codes: RowIndices
    row_indices: RowIndices | None = None

    @classmethod
    def from_column(cls, column: FacetColumn) -> "Facet":
        values, row_indices = column.flattened.values, column.flattened.row_indices
        if values.dtype.is_numeric() and values.n_unique() > _MAX_DISTINCT_NUMBERS:
            labels, codes = _bin_by_quantile(values)
        else:
            labels = _format_labels(values.unique().drop_nulls().sort())
            codes = _format_labels(values).cast(pl.Enum(labels)).to_physical()
        if codes.has_nulls():
            codes, labels = codes.cast(pl.UInt32).fill_null(len(labels)), pl.concat([labels, pl.Series([NULL_LABEL])])
        return cls(labels, codes.to_numpy(), row_indices)

    def find_codes(self, name: str, values: Iterable[Any]) -> tuple[int, ...]:
        """Return the sorted codes of `values`, which are matched by their labels."""
        codes = []
        for value in values:
            label = NULL_LABEL if value is None else _format_labels(pl.Series([value])).item()
            if (code := self.labels.index_of(label)) is None:
                raise InputError(
                    f'no row has the {name} "{label}"; choose from {format_truncated_list(self.labels.to_list(), 12)}'
                )
            codes.append(code)
        return tuple(sorted(set(codes)))

    def build_mask(self, selected_codes: Sequence[int], row_count: int) -> Mask:
        return _to_row_mask(np.isin(self.codes, selected_codes, kind="sort"), self.row_indices, row_count)

    def count_values(self, row_mask: Mask) -> RowIndices:
        value_indices = np.flatnonzero(row_mask if self.row_indices is None else row_mask[self.row_indices])
        return np.bincount(self.codes[value_indices], minlength=len(self.labels))

    @cached_property
    def totals(self) -> RowIndices:
        return np.bincount(self.codes, minlength=len(self.labels))


def _format_labels(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    return values if values.dtype == pl.String else values.cast(pl.String)


def _bin_by_quantile(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the labels and codes of equal-frequency bins, each labeled with its minimum and maximum."""
    sorted_values = values.drop_nulls().sort()
    starts = sorted_values.gather(np.arange(_BIN_COUNT) * len(sorted_values) // _BIN_COUNT).unique(maintain_order=True)
    ends = sorted_values.gather([*(sorted_values.search_sorted(starts[1:], "left") - 1), len(sorted_values) - 1])
    labels = [
        f"{start:,.6g}" if start == end else f"{start:,.6g} to {end:,.6g}"
        for start, end in zip(starts, ends, strict=True)
    ]
    codes = (starts.search_sorted(values.fill_null(starts[0]), "right") - 1).set(values.is_null(), None)
    return pl.Series(labels), codes


def _to_row_mask(value_mask: Mask, row_indices: RowIndices | None, row_count: int) -> Mask:
    if row_indices is None:
        return value_mask
    mask = np.zeros(row_count, bool)
    mask[row_indices[value_mask]] = True
    return mask


def parse_query_terms(query: str, columns: Collection[str]) -> list[tuple[str | None, str]]:
    """Parse words and "quoted phrases" into `(column, term)` pairs. `column` is None without a `name:` prefix."""
    terms = []
    for prefix, phrase, word in re.findall(QUERY_TERM_PATTERN, query):
        column = prefix[:-1] if prefix[:-1] in columns else None
        terms.append((column, (phrase or word) if column else prefix + (phrase or word)))
    return [(column, term) for column, term in terms if term]


class TextIndex:
    """The lowercase text of some columns. A row is indexed when it is first part of a selection."""

    def __init__(self, row_count: int, columns: Sequence[FacetColumn]) -> None:
        self._columns, self._indexed_mask = columns, np.zeros(row_count, bool)
        self._parts: list[tuple[RowIndices, pl.Series]] = []
        self._find_matches: Callable[[int, str], RowIndices] = lru_cache(256)(self._scan_part)

    def index_rows(self, row_mask: Mask) -> None:
        if not (unindexed_mask := row_mask & ~self._indexed_mask).any():
            return
        row_indices = np.flatnonzero(unindexed_mask)
        parts = [
            (row_indices, [column.values.gather(row_indices) for column in self._columns if column.row_indices is None])
        ]
        for column in self._columns:
            if column.row_indices is not None:
                value_indices = np.flatnonzero(unindexed_mask[column.row_indices])
                parts.append((column.row_indices[value_indices], [column.values.gather(value_indices)]))
        for part_row_indices, values in parts:
            if values:
                text = pl.concat_str(map(pl.lit, values), separator="\n", ignore_nulls=True)
                self._parts.append((part_row_indices, pl.select(text.str.to_lowercase()).to_series()))
        self._indexed_mask |= unindexed_mask

    def find_rows_containing(self, term: str, row_mask: Mask) -> Mask:
        """Return the mask of the rows in `row_mask` that contain `term`, ignoring case."""
        self.index_rows(row_mask)
        match_mask = np.zeros_like(row_mask)
        for part_index in range(len(self._parts)):
            match_mask[self._find_matches(part_index, term)] = True
        return match_mask & row_mask

    def _scan_part(self, part_index: int, term: str) -> RowIndices:
        row_indices, texts = self._parts[part_index]
        return row_indices.take(texts.str.contains(term.lower(), literal=True).arg_true().to_numpy())


class FilterIndex:
    """The filterable columns of `row_count` rows. Each is loaded and encoded once, on first use."""

    def __init__(
        self, row_count: int, columns: Mapping[str, Callable[[], FacetColumn]], search_columns: Sequence[str]
    ) -> None:
        self.row_count, self.column_names = row_count, list(columns)
        self.facets: dict[str, Facet] = {}
        self._load_column = cache(lambda name: columns[name]().flattened)
        self.text_index = TextIndex(row_count, [self._load_column(name) for name in search_columns if name in columns])
        self._get_column_text_index = cache(lambda name: TextIndex(row_count, [self._load_column(name)]))

    def get_facet(self, name: str) -> Facet:
        if name not in self.column_names:
            raise make_unknown_name_error("column to filter by,", name, self.column_names)
        if name not in self.facets:
            self.facets[name] = Facet.from_column(self._load_column(name))
        return self.facets[name]

    def select_rows(self, filters: Mapping[str, Sequence[int]], query: str) -> Mask:
        """Return the mask of the rows that match every filter and contain every term of `query`."""
        mask = np.ones(self.row_count, bool)
        for name, selected_codes in filters.items():
            mask &= self.get_facet(name).build_mask(selected_codes, self.row_count)
        for column, term in parse_query_terms(query, self.column_names):
            mask = (self.text_index if column is None else self._get_column_text_index(column)).find_rows_containing(
                term, mask
            )
        return mask
