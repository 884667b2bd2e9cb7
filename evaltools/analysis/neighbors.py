"""Nearest-neighbor analysis of cases by embedding: near duplicates and outliers."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.config import PositiveInt, validate_value
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.models.embedder import DEFAULT_EMBEDDING_MODEL, Embedder, EmbedFunction, pin_embedder
from evaltools.progress import show_progress, track_progress
from evaltools.runs import Run
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_cases
from evaltools.stats.validation import validate_fraction
from evaltools.tables import Source, sort_by_id
from evaltools.tables.messages import get_last_user_text
from evaltools.tables.records import canonicalize_column

EmbeddingModel = str | os.PathLike[str] | EmbedFunction

_MAX_COSINES_PER_BLOCK = 1 << 25
_NEIGHBOR_COUNT = 3


def create_embedder(model: EmbeddingModel) -> Embedder:
    return Embedder(model if callable(model) else pin_embedder(model))


def get_texts_to_embed(frame: pl.DataFrame, column: str) -> pl.Series:
    """Return `column` as text. A chat is represented by its last user message, since system prompts are shared."""
    if column not in frame.columns:
        raise make_unknown_name_error("column to embed,", column, frame.columns)
    texts = get_last_user_text(frame[column]) if column == "input" else canonicalize_column(frame[column])
    return texts.str.replace_all("\x1d", "\n").str.strip_chars().fill_null("").alias("text")


def _load_nonempty_texts(cases: Source | Run | Scored, column: str) -> pl.DataFrame:
    frame = sort_by_id(resolve_cases(cases))
    reference = get_texts_to_embed(frame, "reference") if "reference" in frame.columns else pl.lit("")
    return frame.select("id", get_texts_to_embed(frame, column), reference=reference).filter(pl.col("text") != "")


def _iterate_cosine_blocks(vectors: NDArray[np.float32]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Yield row indices and those rows of the cosine similarity matrix, in blocks of bounded size."""
    block_size = max(1, _MAX_COSINES_PER_BLOCK // max(1, len(vectors)))
    starts = range(0, len(vectors), block_size)
    for start in track_progress(starts, len(starts), "Comparing texts"):
        yield np.arange(len(vectors))[start : start + block_size], vectors[start : start + block_size] @ vectors.T


@show_progress("Finding near duplicates")
def near_duplicates(
    cases: Source | Run | Scored,
    model: EmbeddingModel = DEFAULT_EMBEDDING_MODEL,
    *,
    threshold: float = 0.9,
    column: str = "input",
) -> pl.DataFrame:
    """Find the cases whose text is nearly the same as that of an earlier case, in id order.

    Review them before deleting any: two questions that differ in one number or name are near duplicates too.

    Parameters
    ----------
    cases : path, DataFrame, list of dict, Run or Scored
        The cases.
    model : str, path or callable, optional
        An embedding model, or a function from a list of texts to an array of vectors.
    threshold : float, default 0.9
        Minimum cosine similarity, in (0, 1).
    column : str, default "input"
        The column to embed. Cases in which it is empty are ignored.

    Returns
    -------
    polars.DataFrame
        ``id, like, cosine, text, like_text, same_reference``, most similar first. ``like`` is the id of the most
        similar earlier case.
    """
    validate_fraction(threshold, "threshold")
    frame = _load_nonempty_texts(cases, column)
    nearest_rows, cosine = np.zeros(frame.height, np.intp), np.zeros(frame.height)
    for rows, block in _iterate_cosine_blocks(create_embedder(model)(frame["text"].to_list())):
        block[np.arange(frame.height) >= rows[:, None]] = -1
        nearest_rows[rows], cosine[rows] = block.argmax(axis=1), block.max(axis=1).clip(max=1)
    neighbors = frame[nearest_rows]
    pairs = frame.select(
        "id",
        like=neighbors["id"],
        cosine=pl.Series(cosine),
        text="text",
        like_text=neighbors["text"],
        same_reference=pl.when((pl.col("reference") != "") | (neighbors["reference"] != "")).then(
            pl.col("reference") == neighbors["reference"]
        ),
    )
    return pairs.filter(pl.col("cosine") >= threshold - 1e-6).sort("cosine", descending=True, maintain_order=True)


@show_progress("Finding outliers")
def outliers(
    cases: Source | Run | Scored, model: EmbeddingModel = DEFAULT_EMBEDDING_MODEL, *, n: int = 10, column: str = "input"
) -> pl.DataFrame:
    """Find the cases that are least similar to the other cases.

    Parameters
    ----------
    cases : path, DataFrame, list of dict, Run or Scored
        The cases.
    model : str, path or callable, optional
        An embedding model, or a function from a list of texts to an array of vectors.
    n : int, default 10
        Number of cases to return.
    column : str, default "input"
        The column to embed. Cases in which it is empty are ignored.

    Returns
    -------
    polars.DataFrame
        ``id, closeness, text``, in ascending ``closeness``: the mean cosine to the three nearest distinct texts.

    Raises
    ------
    InputError
        If `column` has fewer than four distinct texts.
    """
    validate_value(n, PositiveInt, "n")
    frame = _load_nonempty_texts(cases, column)
    # Texts are deduplicated, or copies of an outlier would be each other's nearest neighbors.
    distinct = frame.select("text").unique(maintain_order=True)
    if distinct.height <= _NEIGHBOR_COUNT:
        raise InputError(
            f"outliers needs more than {_NEIGHBOR_COUNT} distinct texts in {column}, got {distinct.height}"
        )
    closeness = np.zeros(distinct.height)
    for rows, block in _iterate_cosine_blocks(create_embedder(model)(distinct["text"].to_list())):
        block[np.arange(len(rows)), rows] = -1
        closeness[rows] = np.partition(block, -_NEIGHBOR_COUNT, axis=1)[:, -_NEIGHBOR_COUNT:].mean(axis=1)
    rows_with_closeness = frame.join(distinct.with_columns(closeness=closeness), on="text", maintain_order="left")
    return rows_with_closeness.select("id", "closeness", "text").sort("closeness", maintain_order=True).head(n)
