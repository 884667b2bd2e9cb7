"""Citation scorers: marker format, whether markers name indexed documents, and whether they name the expected ones."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools.errors import InputError, format_truncated_list
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.patterns import validate_regex
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import Case, Result, RowGroup, preprocessed
from evaltools.scorers.score import PASS, Score
from evaltools.tables.documents import read_index
from evaltools.tables.parsers import build_string_column
from evaltools.text.citations import (
    CITATION_MARKER_PATTERN,
    LOOSE_CITATION_MARKER_PATTERN,
    extract_citation_markers,
    find_malformed_markers,
    is_subscript,
    requires_loose_markers,
)
from evaltools.text.strict_json import extract_prose

_PROSE_EXPECTATIONS = ("expected_sources", "expected_behavior", "must_contain", "must_not_contain")


@preprocessed
def _search_markers(
    group: RowGroup, search: Callable[[pl.Series, str], Any], pattern: str | None
) -> list[tuple[Any, bool]]:
    """Return the result of `search` under each row's marker pattern, and whether that is the default `[doc-id]`."""
    texts = build_string_column([extract_prose(text) for text in group.get_result_values("output")])
    rows = [(match, pattern is None) for match in search(texts, pattern or CITATION_MARKER_PATTERN)]
    sources = group.get_case_values("expected_sources") if pattern is None else []
    if loose_indices := [index for index, ids in enumerate(sources) if ids and requires_loose_markers(ids)]:
        matches = search(texts.gather(loose_indices), LOOSE_CITATION_MARKER_PATTERN)
        for index, match in zip(loose_indices, matches, strict=True):
            rows[index] = match, False
    return rows


@preprocessed
def _get_output(group: RowGroup) -> list[str]:
    return group.get_result_values("output")


def _get_cited_ids(result: Result, known_ids: Collection[str], pattern: str | None) -> set[str]:
    markers, is_default_pattern = _search_markers(result, extract_citation_markers, pattern)
    cited_ids = set()
    for marker in markers:
        # Where documents are numbered, `Paris[7]` is a citation even if there is no document 7.
        may_be_subscript = pattern is None and marker not in known_ids and (marker == "0" or "1" not in known_ids)
        if may_be_subscript and is_subscript(marker, _get_output(result)):
            continue
        parts = [marker] if marker in known_ids else re.split(r"[,;]\s*", marker)
        # Where an id may contain a comma, `known_ids` decide whether the marker is a list.
        cited_ids.update(parts if is_default_pattern or any(part in known_ids for part in parts) else [marker])
    return cited_ids


def _format_ids(ids: Collection[str]) -> str:
    return format_truncated_list([quote_text(document_id) for document_id in sorted(ids)]) or "no citation"


@dataclass(frozen=True, kw_only=True)
class CitationScorer(Scorer):
    """Base class of the citation scorers.

    Parameters
    ----------
    pattern : str, optional
        A regular expression for a marker, whose first group is the id. By default a marker is ``[doc-id]`` or
        ``[a, b]``.
    """

    pattern: str | None = None

    version: ClassVar[int] = 2
    row_columns: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern is not None:
            validate_regex(self.pattern, f"scorer {self.kind}")
            if pl.Series([""]).str.contains(self.pattern)[0]:
                raise InputError(
                    f"scorer {self.kind}: the pattern {quote_text(self.pattern)} matches empty text; "
                    r"use one that matches a complete marker, like \(source: ([^)]+)\)"
                )

    @property
    def citation_pattern(self) -> str | None:
        return self.pattern


@dataclass(frozen=True, kw_only=True)
class ReferenceFreeCitationScorer(CitationScorer):
    """Base class of the citation checks that need no `expected_sources`.

    Parameters
    ----------
    every_case : bool, default True
        If False, it applies only to cases with `expected_sources`, `expected_behavior`, `must_contain` or
        `must_not_contain`. The default scorers use False, so that citing nothing is never a case's only pass.
    """

    every_case: bool = True

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        expectations = ("expected_sources",) if self.every_case else _PROSE_EXPECTATIONS
        used_columns = {*super().get_used_columns(columns), *expectations}
        return [name for name in columns if name in used_columns]

    @cached_property
    def _column_requirements(self) -> list[tuple[str, ...]]:
        return [] if self.every_case else [_PROSE_EXPECTATIONS]


@dataclass(frozen=True, kw_only=True)
class CitationFormat(ReferenceFreeCitationScorer):
    """Check that nothing in the output opens or closes like a citation marker without being one.

    An output without markers passes, as does "according to the refunds page". A placeholder such as
    "[your name]" fails.

    Examples
    --------
    >>> et.scorers.get("citation_format")({}, {"output": "Within 30 days [refunds"}).passed
    False
    """

    kind: ClassVar[str] = "citation_format"

    def score_row(self, case: Case, result: Result) -> Score:
        malformed_marker, _ = _search_markers(result, find_malformed_markers, self.pattern)
        if malformed_marker is None:
            return PASS
        form = f"that match {quote_text(self.pattern)}" if self.pattern else "like [doc-id]"
        return Score(0.0, False, f"expected markers {form}; found the malformed {quote_text(malformed_marker)}")


@dataclass(frozen=True, kw_only=True)
class CitationResolves(ReferenceFreeCitationScorer):
    """Check that every cited id is in `index`, compared verbatim.

    An output without markers passes. So does one that cites a real document that does not support its claim.

    Parameters
    ----------
    index : list of str, path or table
        The document ids, or a table of documents with an `id` column.

    Examples
    --------
    >>> et.scorers.get("citation_resolves", index=["refunds"])({}, {"output": "See [returns]."}).reason
    'expected ids from the index; found "returns"'
    """

    index: Any = None

    kind: ClassVar[str] = "citation_resolves"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.index is not None:
            self._set_fields(index=read_index(self.index))

    @cached_property
    def _index_ids(self) -> frozenset[str]:
        if self.index is None:
            raise InputError("scorer citation_resolves needs an index: the documents' ids, or a table of them")
        return frozenset(self.index)

    @cached_property
    def _marker_pattern(self) -> str | None:
        return self.pattern or (LOOSE_CITATION_MARKER_PATTERN if requires_loose_markers(self.index) else None)

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        _ = self._index_ids  # A missing index is an error of the run, not of each row.
        return super().score_batch(batch)

    def score_row(self, case: Case, result: Result) -> Score:
        if unknown_ids := _get_cited_ids(result, self._index_ids, self._marker_pattern) - self._index_ids:
            return Score(0.0, False, f"expected ids from the index; found {_format_ids(unknown_ids)}")
        return PASS


@dataclass(frozen=True, kw_only=True)
class CitationOverlapScorer(CitationScorer):
    """Base class of the scorers that compare the cited ids with `expected_sources`."""

    required_case_columns: ClassVar[tuple[str, ...]] = ("expected_sources",)
    row_columns: ClassVar[tuple[str, ...]] = ("expected_sources",)

    def _compute_value(self, cited_ids: set[str], expected_ids: set[str]) -> float:
        raise NotImplementedError

    def score_row(self, case: Case, result: Result) -> Score:
        expected_ids = set(case["expected_sources"])
        cited_ids = _get_cited_ids(result, expected_ids, self.pattern)
        value = self._compute_value(cited_ids, expected_ids)
        needs_reason = value < 1 and self.is_check
        reason = f"expected {_format_ids(expected_ids)}; found {_format_ids(cited_ids)}" if needs_reason else None
        return Score(value, value == 1 if self.is_check_by_default else None, reason)


@dataclass(frozen=True, kw_only=True)
class CitationRecall(CitationOverlapScorer):
    """The proportion of `expected_sources` that the output cites. It passes at 1, and is 0 without citations.

    Citing every document passes, so read it together with `citation_precision`.

    Examples
    --------
    >>> et.scorers.get("citation_recall")({"expected_sources": ["a", "b"]}, {"output": "Yes [a]."}).value
    0.5
    """

    kind: ClassVar[str] = "citation_recall"

    def _compute_value(self, cited_ids: set[str], expected_ids: set[str]) -> float:
        return len(cited_ids & expected_ids) / len(expected_ids)


@dataclass(frozen=True, kw_only=True)
class CitationPrecision(CitationOverlapScorer):
    """The proportion of the distinct cited ids that are in `expected_sources`; 0 without citations.

    A relevant source that the labels omit lowers it.

    Examples
    --------
    >>> et.scorers.get("citation_precision")({"expected_sources": ["a"]}, {"output": "Yes [a, b]."}).value
    0.5
    """

    kind: ClassVar[str] = "citation_precision"
    is_check_by_default: ClassVar[bool] = False

    def _compute_value(self, cited_ids: set[str], expected_ids: set[str]) -> float:
        return len(cited_ids & expected_ids) / len(cited_ids) if cited_ids else 0.0
