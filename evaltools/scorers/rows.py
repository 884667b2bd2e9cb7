"""The `case` and `result` dicts that `Scorer.score_row` receives, and the preprocessing that they share.

Preprocessing is lazy. It runs once for a `RowGroup`: with polars for all rows of a batch, and with string
operations for the only row of `scorer(case, result)`. To add a preprocessed value, write a function of a
`RowGroup` and decorate it with `preprocessed`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import wraps
from itertools import repeat
from typing import Any, TypeVar, TypeVarTuple

import polars as pl

from evaltools.scorers.batch import Batch
from evaltools.tables import Row, dump_json, to_list, to_rows
from evaltools.tables.records import decode_column
from evaltools.text.citations import strip_expected_citations_from_text
from evaltools.text.markup import PLAIN_TEXT
from evaltools.text.normalization import NORMALIZATION
from evaltools.text.number_locales import delocalize_text
from evaltools.text.pipeline import Pipeline

T = TypeVar("T")
Args = TypeVarTuple("Args")


class RowGroup:
    """Rows that are preprocessed together. Unless stated otherwise, a method returns a value per row."""

    def __init__(self) -> None:
        self.cache: dict[Hashable, Sequence[Any]] = {}
        self.preprocessing_error: Exception | None = None
        """Belongs to the group, so it must not be recorded as the error of the row that triggered it."""

    def __len__(self) -> int:
        raise NotImplementedError

    def get_case_values(self, column: str) -> list[Any]:
        raise NotImplementedError

    def get_phrases(self, column: str) -> list[list[tuple[str, str]]]:
        """Return the items of a case column of strings or string lists, each verbatim and normalized."""
        raise NotImplementedError

    def get_case_json(self, column: str) -> list[str | None]:
        """Return the cells of a JSON column as text, which can be a cache key."""
        raise NotImplementedError

    def get_result_values(self, column: str) -> list[Any]:
        raise NotImplementedError

    def get_contents(self, pipeline: Pipeline | None) -> list[str]:
        """Return the outputs without citation markers, transformed by `pipeline`."""
        raise NotImplementedError

    def get_references(self, pipeline: Pipeline | None) -> list[list[str]]:
        """Return the references without citation markers, transformed by `pipeline`."""
        raise NotImplementedError

    def apply_pipeline(self, pipeline: Pipeline, texts: list[str]) -> list[str]:
        """Transform any number of `texts` with the interpreter that suits the group."""
        raise NotImplementedError

    def screen_contents(self, pattern: str) -> Sequence[int]:
        """Return row indices that include every row whose content matches the polars `pattern`."""
        raise NotImplementedError


class SingleRow(RowGroup):
    """The parsed arguments of one `scorer(case, result)` call."""

    def __init__(self, case: Row, result: Row, citation_pattern: str | None = None) -> None:
        super().__init__()
        self.case, self.result, self.citation_pattern = case, result, citation_pattern

    def __len__(self) -> int:
        return 1

    def get_case_values(self, column: str) -> list[Any]:
        return [self.case.get(column)]

    def get_phrases(self, column: str) -> list[list[tuple[str, str]]]:
        return [[(phrase, self._transform(NORMALIZATION, phrase)) for phrase in to_list(self.case.get(column))]]

    def get_case_json(self, column: str) -> list[str | None]:
        return [None if (value := self.case.get(column)) is None else dump_json(value)]

    def get_result_values(self, column: str) -> list[Any]:
        return [self.result.get(column)]

    def get_contents(self, pipeline: Pipeline | None) -> list[str]:
        content = self._strip_citations(self.result["output"])
        return [self._transform(pipeline, content) if pipeline else content]

    def get_references(self, pipeline: Pipeline | None) -> list[list[str]]:
        references = [self._strip_citations(text) or text for text in to_list(self.case.get("reference"))]
        return [[self._transform(pipeline, text) for text in references] if pipeline else references]

    def apply_pipeline(self, pipeline: Pipeline, texts: list[str]) -> list[str]:
        return [pipeline.apply_to_text(text) for text in texts]

    def screen_contents(self, pattern: str) -> Sequence[int]:
        return (0,)

    def get_row_pair(self) -> tuple[Case, Result]:
        case, result = Case(self.case), Result(self.result)
        case.group = result.group = self
        case.index = result.index = 0
        return case, result

    def _transform(self, pipeline: Pipeline, text: str) -> str:
        language = self.case.get("language") if pipeline is NORMALIZATION else None
        return pipeline.apply_to_text(delocalize_text(text, language))

    def _strip_citations(self, text: str) -> str:
        return strip_expected_citations_from_text(text, self.case.get("expected_sources"), self.citation_pattern)


class BatchRows(RowGroup):
    """The rows of a `Batch`, whose preprocessed columns are shared with the scorers that use `score_batch`."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch)

    def get_case_values(self, column: str) -> list[Any]:
        return decode_column(self.batch.get_case_column(column))

    def get_phrases(self, column: str) -> list[list[tuple[str, str]]]:
        items, normalized = self.batch.explode_case_column(column), self.batch.get_normalized_items(column)
        pairs = zip(items["text"].to_list(), normalized.to_list(), strict=True)
        return _group_by_row(len(self), items["row"].to_list(), pairs)

    def get_case_json(self, column: str) -> list[str | None]:
        return self.batch.get_case_column(column).to_list()

    def get_result_values(self, column: str) -> list[Any]:
        return self.batch.get_result_column(column).to_list()

    def get_contents(self, pipeline: Pipeline | None) -> list[str]:
        return self.batch.transform_content(pipeline).to_list()

    def get_references(self, pipeline: Pipeline | None) -> list[list[str]]:
        texts = self.batch.transform_references(pipeline).to_list()
        return _group_by_row(len(self), self.batch.references["row"].to_list(), texts)

    def apply_pipeline(self, pipeline: Pipeline, texts: list[str]) -> list[str]:
        return pipeline.apply_to_column(pl.Series(texts, dtype=pl.String)).to_list() if texts else []

    def screen_contents(self, pattern: str) -> Sequence[int]:
        return self.batch.content.str.contains(pattern).arg_true().to_list()

    def iterate_row_pairs(self, columns: tuple[str, ...] | None) -> Iterator[tuple[Case, Result]]:
        """Yield each row with those of `columns` that exist, or with all columns if `columns` is None."""

        def convert(frame: pl.DataFrame) -> Sequence[Row]:
            names = [name for name in frame.columns if columns is None or name in columns]
            return to_rows(frame[names]) if names else list(repeat({}, frame.height))

        cases, results = self.batch.get_or_compute(
            ("dicts", columns), lambda: (convert(self.batch.cases), convert(self.batch.results))
        )
        for index, (case, result) in enumerate(zip(map(Case, cases), map(Result, results), strict=True)):
            case.group = result.group = self
            case.index = result.index = index
            yield case, result


class GroupedRow(dict[str, Any]):
    """A row as a dict, which also knows its `index` in its `group`."""

    __slots__ = ("group", "index")
    group: RowGroup
    index: int

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # copying or pickling a row must not copy its batch


def preprocessed(compute: Callable[[RowGroup, *Args], Sequence[T]]) -> Callable[[GroupedRow, *Args], T]:
    """Turn `compute(group, *args)`, which returns a value per row, into a cached `get(case_or_result, *args)`."""

    @wraps(compute)
    def get_value(row: GroupedRow, /, *args: *Args) -> T:
        group, key = row.group, (compute, args)
        values: Sequence[T] | None = group.cache.get(key)
        if values is None:
            try:
                values = group.cache[key] = compute(group, *args)
            except Exception as error:
                group.preprocessing_error = error
                raise
        return values[row.index]

    return get_value


@preprocessed
def get_content(group: RowGroup, pipeline: Pipeline | None) -> list[str]:
    """Return `Result.content`, transformed by `pipeline`."""
    return group.get_contents(pipeline)


@preprocessed
def get_references(group: RowGroup, pipeline: Pipeline | None) -> list[list[str]]:
    """Return `Case.references`, each transformed by `pipeline`."""
    return group.get_references(pipeline)


@preprocessed
def get_phrases(group: RowGroup, column: str) -> list[list[tuple[str, str]]]:
    """Return each item of the case's `column`, verbatim and normalized."""
    return group.get_phrases(column)


def _group_by_row(row_count: int, indices: list[int], items: Iterable[T]) -> list[list[T]]:
    """Return, for each row, the `items` whose entry in `indices` is that row."""
    if indices == list(range(row_count)):
        return [[item] for item in items]
    item_lists: list[list[T]] = [[] for _ in range(row_count)]
    for index, item in zip(indices, items, strict=True):
        item_lists[index].append(item)
    return item_lists


class Case(GroupedRow):
    """A row of the cases table."""

    __slots__ = ()

    @property
    def references(self) -> list[str]:
        """The references, without citation markers if the case has `expected_sources`."""
        return get_references(self, None)

    @property
    def normalized_references(self) -> list[str]:
        return get_references(self, NORMALIZATION)


class Result(GroupedRow):
    """A row of the outputs table."""

    __slots__ = ()

    @property
    def content(self) -> str:
        """The output, without citation markers if the case has `expected_sources`."""
        return get_content(self, None)

    @property
    def plain_content(self) -> str:
        """`content` without markup."""
        return get_content(self, PLAIN_TEXT)

    @property
    def normalized_content(self) -> str:
        return get_content(self, NORMALIZATION)
