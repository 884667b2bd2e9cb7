"""Ranking metrics of the `retrieved` ids against `expected_sources`, with trec_eval's conventions."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.config import PositiveInt
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_column, quote_text
from evaltools.scorers.score import Score
from evaltools.tables import Row
from evaltools.tables.parsers import STRING_LIST_DTYPE

FloatArray = NDArray[np.float64]
_REASON_TEMPLATE = "expected {}, retrieved {}"


class Hits(NamedTuple):
    """The relevant documents that were retrieved, sorted by row and then by rank."""

    row_indices: NDArray[Any]
    ranks: NDArray[np.int64]
    """From 1."""
    relevant_counts: NDArray[np.int64]
    """The number of relevant documents of each row."""

    def sum_by_row(self, weights: NDArray[Any] | None = None) -> FloatArray:
        """Return the sum of each row's `weights`, or its number of hits."""
        return np.bincount(self.row_indices, weights, minlength=len(self.relevant_counts)).astype(np.float64)

    @property
    def positions(self) -> NDArray[Any]:
        """The position of each hit among the hits of its row, from 1."""
        return np.arange(1, len(self.ranks) + 1) - np.searchsorted(self.row_indices, self.row_indices)


def _find_row_hits(relevant_ids: set[str], retrieved_ids: list[str]) -> Hits:
    ranks = sorted(retrieved_ids.index(document_id) + 1 for document_id in relevant_ids.intersection(retrieved_ids))
    return Hits(np.zeros(len(ranks), np.int64), np.array(ranks, np.int64), np.array([len(relevant_ids)]))


def _find_batch_hits(batch: Batch) -> Hits:
    relevant = batch.explode_case_column("expected_sources").unique()
    hits = (
        batch.get_result_column("retrieved")
        .cast(STRING_LIST_DTYPE)
        .to_frame("text")
        .with_row_index("row")
        .with_columns(rank=pl.int_ranges(1, pl.col("text").list.len() + 1))
        .explode("text", "rank")
        .join(relevant, on=["row", "text"], how="semi")
        .group_by("row", "text")
        .agg(pl.col("rank").min())
        .sort("row", "rank")
    )
    relevant_counts = np.bincount(relevant["row"].to_numpy(), minlength=len(batch))
    return Hits(hits["row"].to_numpy(), hits["rank"].to_numpy(), relevant_counts)


@dataclass(frozen=True, kw_only=True)
class RankingScorer(Scorer):
    """Base class of the ranking metrics.

    The order of `retrieved` is the ranking. A repeated id occupies its rank but counts only once, and an empty
    list scores 0.

    Parameters
    ----------
    k : int, optional
        The rank cutoff: by default 5 for `recall`, `precision`, `hit_rate` and `ndcg`, and none for `mrr` and `map`.
    """

    k: PositiveInt | None = None

    is_check_by_default: ClassVar[bool] = False
    required_case_columns: ClassVar[tuple[str, ...]] = ("expected_sources",)
    required_output_columns: ClassVar[tuple[str, ...]] = ("retrieved",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None:
            self._set_fields(k=int(self.k))

    def get_default_name(self) -> str:
        return self.kind if self.k is None else f"{self.kind}@{self.k}"

    @classmethod
    def parse_name_settings(cls, name: str) -> dict[str, Any] | None:
        match = re.fullmatch(rf"{cls.kind}@([0-9]{{1,9}})", name)
        return {"k": int(match[1])} if match else super().parse_name_settings(name)

    def _compute_values(self, hits: Hits) -> FloatArray:
        """Return the metric of each row from its `hits`, which are all within the first `k` ranks."""
        raise NotImplementedError

    def _score_hits(self, hits: Hits) -> FloatArray:
        if self.k is not None:
            is_in_top_k = hits.ranks <= self.k
            hits = Hits(hits.row_indices[is_in_top_k], hits.ranks[is_in_top_k], hits.relevant_counts)
        return self._compute_values(hits)

    def score_row(self, case: Row, result: Row) -> Score:
        expected_ids, retrieved_ids = case["expected_sources"], result.get("retrieved") or []
        value = float(self._score_hits(_find_row_hits(set(expected_ids), retrieved_ids))[0])
        if self.threshold is None:
            return Score(value)
        id_lists = (quote_text(", ".join(ids)) for ids in (expected_ids, retrieved_ids))
        return Score(value, reason=_REASON_TEMPLATE.format(*id_lists))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        scores = pl.DataFrame({"value": self._score_hits(batch.get_or_compute(Hits, lambda: _find_batch_hits(batch)))})
        if self.threshold is None:
            return scores
        id_lists = (
            quote_column(pl.lit(ids.cast(STRING_LIST_DTYPE).list.join(", ").fill_null("")))
            for ids in (batch.get_case_column("expected_sources"), batch.get_result_column("retrieved"))
        )
        return scores.with_columns(reason=pl.format(_REASON_TEMPLATE, *id_lists))


@dataclass(frozen=True, kw_only=True)
class CutoffRankingScorer(RankingScorer):
    """Base class of the ranking metrics that require a cutoff."""

    k: PositiveInt = 5


@dataclass(frozen=True, kw_only=True)
class Recall(CutoffRankingScorer):
    """Relevant documents in the first `k` ranks, divided by all relevant documents.

    It cannot reach 1 when more than `k` documents are relevant.

    Examples
    --------
    >>> et.scorers.get("recall@2")({"expected_sources": ["a", "b"]}, {"retrieved": ["x", "a", "b"]}).value
    0.5
    """

    kind: ClassVar[str] = "recall"

    def _compute_values(self, hits: Hits) -> FloatArray:
        return hits.sum_by_row() / hits.relevant_counts


@dataclass(frozen=True, kw_only=True)
class Precision(CutoffRankingScorer):
    """Relevant documents in the first `k` ranks, divided by `k`.

    With one relevant document, a perfect ranking scores 1/k.

    Examples
    --------
    >>> et.scorers.get("precision")({"expected_sources": ["a"]}, {"retrieved": ["a"]}).value
    0.2
    """

    kind: ClassVar[str] = "precision"

    def _compute_values(self, hits: Hits) -> FloatArray:
        return hits.sum_by_row() / self.k


@dataclass(frozen=True, kw_only=True)
class HitRate(CutoffRankingScorer):
    """1 if a relevant document is in the first `k` ranks, else 0. It hides a missing second document.

    Examples
    --------
    >>> et.scorers.get("hit_rate")({"expected_sources": ["a", "b"]}, {"retrieved": ["x", "a"]}).value
    1.0
    """

    kind: ClassVar[str] = "hit_rate"

    def _compute_values(self, hits: Hits) -> FloatArray:
        return hits.sum_by_row().clip(max=1)


@dataclass(frozen=True, kw_only=True)
class Ndcg(CutoffRankingScorer):
    """Σ 1/log2(rank + 1) over the relevant documents in the first `k` ranks, divided by that of the ideal ranking.

    Gains are binary, so it cannot express that one document is more relevant than another.

    Examples
    --------
    >>> et.scorers.get("ndcg")({"expected_sources": ["a"]}, {"retrieved": ["x", "y", "a"]}).value
    0.5
    """

    kind: ClassVar[str] = "ndcg"

    def _compute_values(self, hits: Hits) -> FloatArray:
        ideal_hit_counts = np.minimum(hits.relevant_counts, self.k)
        ideal_gains: FloatArray = np.cumsum(1 / np.log2(np.arange(2, ideal_hit_counts.max() + 2)))[ideal_hit_counts - 1]
        return hits.sum_by_row(1 / np.log2(hits.ranks + 1)) / ideal_gains


@dataclass(frozen=True, kw_only=True)
class Mrr(RankingScorer):
    """The reciprocal rank of the first relevant document. It ignores all later ones.

    Examples
    --------
    >>> et.scorers.get("mrr")({"expected_sources": ["a", "b"]}, {"retrieved": ["x", "a", "b"]}).value
    0.5
    """

    kind: ClassVar[str] = "mrr"

    def _compute_values(self, hits: Hits) -> FloatArray:
        return hits.sum_by_row((hits.positions == 1) / hits.ranks)


@dataclass(frozen=True, kw_only=True)
class Map(RankingScorer):
    """The sum of the precision at each relevant rank, divided by all relevant documents.

    Retrieving more documents can only raise it.

    Examples
    --------
    >>> et.scorers.get("map")({"expected_sources": ["a", "b"]}, {"retrieved": ["a", "x", "y", "b"]}).value
    0.75
    """

    kind: ClassVar[str] = "map"

    def _compute_values(self, hits: Hits) -> FloatArray:
        return hits.sum_by_row(hits.positions / hits.ranks) / hits.relevant_counts
