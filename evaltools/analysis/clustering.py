"""`themes`: clustering the failing cases by the embedding of their text."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evaltools.analysis.neighbors import EmbeddingModel, create_embedder, get_texts_to_embed
from evaltools.config import PositiveInt, validate_value
from evaltools.display import DisplayMixin
from evaltools.files import StrPath
from evaltools.models.embedder import DEFAULT_EMBEDDING_MODEL, normalize_vectors
from evaltools.progress import show_progress
from evaltools.runs import Run
from evaltools.scoring import outcomes
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import resolve_scored
from evaltools.tables import parsers
from evaltools.text.normalization import normalize_column
from evaltools.text.word_lists import KEYWORD_STOP_WORDS

NO_TEXT_LABEL = "(no text)"
_THEMES_SCHEMA = pl.Schema(
    {
        "theme": pl.String(),
        "size": pl.Int64(),
        "words": parsers.STRING_LIST_DTYPE,
        "typical_id": pl.String(),
        "typical": pl.String(),
    }
)

_MAX_THEME_COUNT = 12
_MIN_MEAN_THEME_SIZE = 4
"""With fewer failures than twice this, there is one theme."""
_MAX_LINKAGE_SAMPLE_SIZE = 3_000
"""The linkage tree is built on at most this many failures; all failures are then assigned to a centroid."""


@dataclass(frozen=True, repr=False, eq=False)
class Themes(DisplayMixin):
    """The result of `themes`: clusters of failing cases with similar texts.

    Attributes
    ----------
    table : polars.DataFrame
        ``theme, size, words, typical_id, typical``, largest first. ``size`` counts failing cases.
    column : polars.DataFrame
        ``id, theme`` for every case. A passing case is assigned to the nearest theme, so that themes have pass rates.
    source : Scored
        The run that was clustered.
    on : str
        The column that was embedded.
    """

    table: pl.DataFrame
    column: pl.DataFrame
    source: Scored
    on: str

    view: ClassVar[str] = "themes.render_themes"

    @cached_property
    def scored(self) -> Scored:
        """The run with a `theme` column in its cases, for slicing. It cannot be saved."""
        cases = self.source.cases.drop("theme", strict=False).join(self.column, on="id", maintain_order="left")
        return replace(self.source, cases=cases, is_subset=True)

    def chart(self) -> Any:
        """Return an Altair chart of the number of failures in each theme."""
        return self._resolve_view("themes.build_themes_chart")(self)


@show_progress("Clustering failures")
def themes(
    scored: Scored | Run | StrPath,
    model: EmbeddingModel = DEFAULT_EMBEDDING_MODEL,
    *,
    on: str = "input",
    k: int | None = None,
) -> Themes:
    """Cluster the failing cases of a run by the embedding of their text, and name each cluster by its keywords.

    Parameters
    ----------
    scored : Scored, Run or path
        A scored run, or its directory.
    model : str, path or callable, optional
        An embedding model, or a function from a list of texts to an array of vectors.
    on : str, default "input"
        The text to embed: a column of the cases, ``"output"``, or ``"reason"`` for the failure reason.
    k : int, optional
        Number of themes. By default, the number up to 12 with the highest mean silhouette.

    Returns
    -------
    Themes

    Examples
    --------
    >>> rows = [{"input": text, "must_contain": "yes", "output": "no"} for text in ["refund"] * 6 + ["login"] * 4]
    >>> def embed(texts):
    ...     return [[float(text == "refund"), float(text == "login")] for text in texts]
    >>> et.themes(et.score(rows), embed).table.select("theme", "size").rows()
    [('refund', 6), ('login', 4)]
    """
    if k is not None:
        validate_value(k, PositiveInt, "k")
    source = resolve_scored(scored)
    frame = _get_case_texts(source, on)
    is_failure = frame["failed"].to_numpy()
    has_text = (frame["text"] != "").to_numpy()
    groups, closeness = np.full(frame.height, -1), np.zeros(frame.height)
    if (is_failure & has_text).any():
        vectors = create_embedder(model)(frame["text"].to_list())
        cosines = vectors @ _compute_centroids(vectors[is_failure & has_text], k).T
        # Drop centroids that are nearest to no failure: their themes would contain only passing cases.
        cosines = cosines[:, np.unique(cosines[is_failure & has_text].argmax(axis=1))]
        groups, closeness = np.where(has_text, cosines.argmax(axis=1), -1), cosines.max(axis=1)
    frame = frame.with_columns(group=groups, closeness=closeness)
    table, names = _summarize_themes(frame.filter("failed"))
    theme = pl.col("group").replace_strict(names, default=None, return_dtype=pl.String)
    return Themes(table, frame.select("id", theme=theme), source, on)


def _get_case_texts(scored: Scored, on: str) -> pl.DataFrame:
    """Return `id, text, failed` for each case. With repeats, the first failing output represents the case."""
    frame = scored.cases
    if on in ("output", "reason") and on not in frame.columns:
        outputs = pl.concat([scored.failures.select(scored.answers.columns), scored.answers])
        outputs = outputs.unique("id", keep="first").select("id", "output", reason=outcomes.build_failure_reason_expr())
        frame = frame.select("id").join(outputs, on="id", how="left", maintain_order="left")
    return frame.select("id", get_texts_to_embed(frame, on), failed=pl.col("id").is_in(scored.failures["id"].implode()))


def _compute_centroids(vectors: NDArray[np.float32], k: int | None) -> NDArray[np.float32]:
    """Cluster by Ward linkage, which is deterministic, and cut the tree at the highest mean silhouette."""
    from scipy.cluster.hierarchy import fcluster, linkage

    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:_MAX_LINKAGE_SAMPLE_SIZE]]
    cluster_counts = [k] if k else range(2, min(_MAX_THEME_COUNT, len(sample) // _MIN_MEAN_THEME_SIZE) + 1)
    groups = np.ones(len(sample), int)
    if cluster_counts and len(sample) > 1:
        tree = linkage(sample, "ward")
        groups = max(
            (fcluster(tree, count, "maxclust") for count in cluster_counts),
            key=lambda labels: compute_silhouette_score(sample, labels),
        )
    return normalize_vectors(np.array([sample[groups == group].sum(axis=0) for group in np.unique(groups)]))


def compute_silhouette_score(vectors: NDArray[np.float32], groups: NDArray[Any]) -> float:
    """Return the mean silhouette of unit vectors under cosine distance, in linear time from the groups' sums."""
    membership = groups[:, None] == np.unique(groups)
    if membership.shape[1] < 2:
        return 0.0
    sizes = membership.sum(axis=0)
    distances = sizes - vectors @ (vectors.T @ membership)
    group_sizes = membership @ sizes
    intra_distance = distances[membership] / np.maximum(group_sizes - 1, 1)
    nearest_distance = np.where(membership, np.inf, distances / sizes).min(axis=1)
    return float(
        np.where(
            group_sizes > 1,
            (nearest_distance - intra_distance) / np.maximum(np.maximum(intra_distance, nearest_distance), 1e-9),
            0,
        ).mean()
    )


def _summarize_themes(failures: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, str]]:
    words = normalize_column(failures["text"]).str.extract_all(r"\S*\p{L}\S*").list.unique()
    failures = failures.with_columns(words=words)
    document_frequencies = Counter(word for text_words in words.to_list() for word in text_words)
    members_by_group = failures.partition_by("group", as_dict=True)
    rows, names = [], dict[int, str]()
    for (group,), members in sorted(members_by_group.items(), key=lambda item: (-item[1].height, item[0])):
        keywords = _extract_keywords(members["words"].to_list(), document_frequencies, failures.height)
        name = NO_TEXT_LABEL if group < 0 else ", ".join(keywords[:3]) or "other"
        names[group] = f"{name} ({len(names) + 1})" if name in names.values() else name
        typical = members.sort("closeness", descending=True, maintain_order=True).row(0, named=True)
        rows.append((names[group], members.height, keywords, typical["id"], typical["text"]))
    return pl.DataFrame(rows, schema=_THEMES_SCHEMA, orient="row"), names


def _extract_keywords(texts: list[list[str]], document_frequencies: Counter[str], failure_count: int) -> list[str]:
    """Return five words that are frequent in `texts` and rare in the other failures."""
    frequencies = Counter(word for words in texts for word in words if word not in KEYWORD_STOP_WORDS)

    def compute_weight(word: str) -> float:
        other_rate = (document_frequencies[word] - frequencies[word] + 0.5) / (failure_count - len(texts) + 1)
        return frequencies[word] * math.log1p(frequencies[word] / len(texts) / other_rate)

    return sorted(frequencies, key=lambda word: (-compute_weight(word), word))[:5]
