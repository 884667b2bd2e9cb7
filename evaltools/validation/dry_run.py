"""Scoring synthetic outputs that are derived from the cases, before any system has run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from evaltools.scorers import Scorer
from evaltools.scoring import selection
from evaltools.scoring.pipeline import score
from evaltools.scoring.scored import Scored
from evaltools.scoring.spec import get_citation_pattern
from evaltools.tables import Source
from evaltools.text.citations import CITATION_MARKER_PATTERN

_OUTPUT_SCHEMA = {
    "id": pl.String,
    "sample": pl.Int64,
    "output": pl.String,
    "tool_calls": pl.String,
    "retrieved": pl.String,
}


def _resolve_explicit_scorers(scorers: list[selection.ScorerLike]) -> list[Scorer]:
    return [selection.resolve_scorer(scorer) for scorer in scorers if scorer != "defaults"]


def find_citation_pattern(scorers: list[selection.ScorerLike]) -> str:
    """Return the citation marker pattern that `scorers` configure, or the default."""
    return get_citation_pattern(_resolve_explicit_scorers(scorers)) or CITATION_MARKER_PATTERN


def score_synthetic_outputs(
    cases: pl.DataFrame,
    records: Sequence[Mapping[str, Any]],
    scorers: list[selection.ScorerLike],
    index: Source | Iterable[str] | None,
) -> tuple[Scored, pl.DataFrame]:
    """Score `records` (`id, sample, output`, and `tool_calls, retrieved` as JSON); return the result and its scores.

    The scores have the extra columns `check` and `uncited`. The latter is true where a scorer requires citations
    and the output has none, which is typical of references.
    """
    # An outputs table cannot be empty, so use one timed-out row, which is never scored.
    outputs = pl.DataFrame(records or [{"id": cases["id"][0], "sample": 0}], schema=_OUTPUT_SCHEMA)
    outputs = outputs.with_columns(status=pl.lit("ok" if records else "timeout"))
    if not any(scorer.params.get("tokenizer") for scorer in _resolve_explicit_scorers(scorers)):
        # The word count is a lower bound on the token count of any tokenizer.
        outputs = outputs.with_columns(output_tokens=pl.col("output").str.count_matches(r"\S+"))
    scored = score(cases, outputs, scorers, index=index)
    scores = scored.scores
    output_texts = scores.join(scored.outputs, on=["id", "sample"], how="left", maintain_order="left")["output"]
    has_citation = output_texts.str.contains(find_citation_pattern(scorers))
    citation_scorers = [spec.name for spec in scored.specs if spec.traits.requires_citations]
    check_names = [spec.name for spec in scored.specs if spec.check]
    name = pl.col("scorer")
    return scored, scores.with_columns(
        check=name.is_in(check_names), uncited=name.is_in(citation_scorers) & ~has_citation
    )
