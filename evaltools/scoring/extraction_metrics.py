"""The rate of outputs from which a scorer could extract no answer."""

from typing import Any

import polars as pl

from evaltools.scorers.extraction import ExtractingScorer
from evaltools.scorers.registry import get_builtin_scorers
from evaltools.scoring.aggregation import estimate_rate, get_cluster_codes
from evaltools.scoring.outcomes import join_cluster_codes
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.spec import ScorerSpec


def compute_case_unextracted_rates(scored: ScoreTable, spec: ScorerSpec) -> pl.DataFrame | None:
    """Return `id, value` and any `cluster`, where `value` is the share of a case's scored samples without an answer.

    None if the scorer does not extract answers, or if another version of it wrote the scores.
    """
    scorer_class = get_builtin_scorers().get(spec.kind)
    if not (scorer_class and issubclass(scorer_class, ExtractingScorer) and spec.has_version(scorer_class.version)):
        return None
    rows = scored.get_scorer_rows(spec.name).filter(pl.col("value").is_not_null())
    rates = rows.select(id=scored.verdicts["id"].gather(rows["row"]), value=pl.col("counts").list.first().fill_null(0))
    if scored.has_repeated_samples:
        rates = rates.group_by("id", maintain_order=True).mean()
    return join_cluster_codes(rates, scored.cases)


def summarize_extraction(scored: ScoreTable, spec: ScorerSpec) -> dict[str, Any]:
    """Return the `unextracted` item of a scorer's report entry, if it has one."""
    if (rates := compute_case_unextracted_rates(scored, spec)) is None:
        return {}
    return {"unextracted": estimate_rate(rates["value"].to_numpy(), get_cluster_codes(rates)).to_dict()}
