"""A batch of rows as polars frames, and the column preprocessing that its scorers share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import polars as pl

from evaltools.tables import Row, to_rows
from evaltools.tables.parsers import STRING_LIST_DTYPE
from evaltools.tables.raw import build_constant_column
from evaltools.text.citations import strip_expected_citations
from evaltools.text.markup import PLAIN_TEXT
from evaltools.text.normalization import LITERAL_NORMALIZATION, NORMALIZATION
from evaltools.text.number_locales import delocalize_column
from evaltools.text.pipeline import Pipeline

T = TypeVar("T")


class _Selection(NamedTuple):
    parent: Batch
    indices: pl.Series


class Batch:
    """Cases and their results, aligned by row. Only one thread uses a batch at a time."""

    def __init__(self, cases: pl.DataFrame, results: pl.DataFrame, citation_pattern: str | None = None) -> None:
        self.cases, self.results, self.citation_pattern = cases, results, citation_pattern
        self._selection: _Selection | None = None
        self._cache: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.cases.height

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for all scorers of this batch."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(T, self._cache[key])

    def select_rows(self, indices: pl.Series) -> Batch:
        """Return the batch of the rows at `indices`, which are distinct and ascending."""
        if len(indices) == len(self):
            return self

        def build_child() -> Batch:
            child = Batch(self.cases[indices], self.results[indices], self.citation_pattern)
            child._selection = _Selection(self, indices)
            return child

        return self.get_or_compute(("rows", *indices.to_list()), build_child)

    def clear_cache(self) -> None:
        """Free the cached values now: some refer back to their batch, so reference counting would not."""
        for value in self._cache.values():
            if isinstance(value, Batch):
                value.clear_cache()
        self._cache.clear()

    def get_case_column(self, name: str) -> pl.Series:
        """Return a column of the cases; all null if it does not exist."""
        return _get_column(self.cases, name)

    def get_result_column(self, name: str) -> pl.Series:
        """Return a column of the results; all null if it does not exist."""
        return _get_column(self.results, name)

    def explode_case_column(self, name: str) -> pl.DataFrame:
        """Return `row` and `text` for each item of a case column of strings or string lists."""

        def explode() -> pl.DataFrame:
            frame = self.get_case_column(name).to_frame("text").with_row_index("row")
            return (frame.explode("text") if frame["text"].dtype == STRING_LIST_DTYPE else frame).drop_nulls()

        return self.get_or_compute(("items", name), explode)

    def get_normalized_items(self, name: str) -> pl.Series:
        """Return the normalized `text` of `explode_case_column(name)`."""
        items = self.explode_case_column(name)
        return self.get_or_compute(
            ("normalized items", name), lambda: self._apply_pipeline(NORMALIZATION, items["text"], items["row"])
        )

    def get_row_pairs(self) -> list[tuple[Row, Row]]:
        """Return each row as two dicts. They are shared, so a scorer must not mutate them."""
        return self.get_or_compute("pairs", lambda: list(zip(to_rows(self.cases), to_rows(self.results), strict=True)))

    @property
    def references(self) -> pl.DataFrame:
        """`explode_case_column("reference")`, without citation markers where the case has `expected_sources`."""

        def strip_citations() -> pl.DataFrame:
            items = self.explode_case_column("reference")
            if "expected_sources" not in self.cases.columns:
                return items
            sources = self.get_case_column("expected_sources").gather(items["row"])
            stripped = strip_expected_citations(items["text"], sources, self.citation_pattern)
            return items.with_columns(text=stripped.zip_with(stripped != "", items["text"]))

        return self.get_or_compute("references", strip_citations)

    @property
    def normalized_references(self) -> pl.Series:
        return self.transform_references(NORMALIZATION)

    @property
    def content(self) -> pl.Series:
        """The outputs, without citation markers where the case has `expected_sources`."""
        return self.transform_content(None)

    @property
    def normalized_content(self) -> pl.Series:
        return self.transform_content(NORMALIZATION)

    def transform_references(self, pipeline: Pipeline | None) -> pl.Series:
        """Return the `text` of `references`, transformed by `pipeline`."""
        texts = self.references["text"]
        if pipeline is None:
            return texts

        def transform() -> pl.Series:
            if (
                pipeline is not NORMALIZATION
                or ("content", pipeline) in self._cache
                or self._selection
                or self._has_language
            ):
                return self._apply_pipeline(pipeline, texts, self.references["row"])
            # The scorer needs the outputs next. In a small batch, a pass costs the same for both as for either.
            plain_texts = pl.concat([self.transform_content(PLAIN_TEXT), PLAIN_TEXT.apply_to_column(texts)])
            normalized = LITERAL_NORMALIZATION.apply_to_column(plain_texts)
            self._cache["content", pipeline] = normalized.head(len(self))
            return normalized.slice(len(self))

        return self.get_or_compute(("references", pipeline), transform)

    def transform_content(self, pipeline: Pipeline | None) -> pl.Series:
        """Return `content`, transformed by `pipeline`."""

        def transform() -> pl.Series:
            # Scorers that apply to different rows all use these, so the parent computes them once.
            if self._selection and pipeline in (None, PLAIN_TEXT, NORMALIZATION):
                return self._selection.parent.transform_content(pipeline).gather(self._selection.indices)
            if pipeline is NORMALIZATION and not self._has_language:
                return LITERAL_NORMALIZATION.apply_to_column(self.transform_content(PLAIN_TEXT))
            if pipeline:
                return self._apply_pipeline(pipeline, self.content)
            outputs, sources = self.get_result_column("output"), self.get_case_column("expected_sources")
            return strip_expected_citations(outputs, sources, self.citation_pattern)

        return self.get_or_compute(("content", pipeline), transform)

    @property
    def _has_language(self) -> bool:
        return "language" in self.cases.columns

    def _apply_pipeline(self, pipeline: Pipeline, texts: pl.Series, rows: pl.Series | None = None) -> pl.Series:
        """Transform `texts`, which belong to `rows`. Normalization reads numbers by each row's `language`."""
        if pipeline is NORMALIZATION and self._has_language:
            languages = self.cases["language"]
            texts = delocalize_column(texts, languages if rows is None else languages.gather(rows))
        return pipeline.apply_to_column(texts)


def _get_column(frame: pl.DataFrame, name: str) -> pl.Series:
    return frame[name] if name in frame.columns else build_constant_column(None, frame.height, pl.String)
