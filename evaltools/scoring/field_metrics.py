"""The report entries of the `json_match` scorer: the match rate of each field."""

from functools import cache
from typing import Any

import polars as pl

from evaltools.scorers.json_match.scorer import JsonMatch
from evaltools.scorers.score import UnscorableError
from evaltools.scoring.aggregation import estimate_rate, get_cluster_codes
from evaltools.scoring.outcomes import join_cluster_codes
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.spec import ScorerSpec

MAX_REPORTED_FIELD_COUNT = 500
"""Keys that are data, such as ids, would otherwise give a path for each case. The most frequent paths are kept."""


def compute_case_field_rates(scored: ScoreTable, spec: ScorerSpec) -> dict[str, pl.DataFrame]:
    """Return `id, value` and any `cluster` by path. An incomplete output matches no field.

    `value` is the share of matches over a case's samples and array items.
    """
    scorer = spec.try_rebuild() if spec.kind == JsonMatch.kind and spec.has_version(JsonMatch.version) else None
    if not isinstance(scorer, JsonMatch) or "reference" not in scored.cases.columns:
        return {}
    rows = scored.get_scorer_rows(spec.name).filter(pl.col("skipped") | pl.col("counts").is_not_null())

    @cache
    def list_paths(reference: str | tuple[str, ...], index: int) -> list[str]:
        try:
            return scorer.list_field_paths(reference if isinstance(reference, str) else list(reference), index)
        except UnscorableError:  # the invalid reference of an incomplete output
            return []

    cases = scored.aligned.cases.select("id", "reference")[rows["row"]]
    records: list[tuple[str, str, float]] = []
    for (case_id, reference), counts in zip(cases.iter_rows(), rows["counts"].to_list(), strict=True):
        paths = list_paths(
            reference if isinstance(reference, str) else tuple(reference), int(counts[0]) if counts else 0
        )
        matches = counts[1:] if counts else [0.0] * len(paths)
        records += [(path, case_id, match) for path, match in zip(paths, matches, strict=True)]
    fields = pl.DataFrame(records, {"path": pl.String, "id": pl.String, "value": pl.Float64}, orient="row")
    rates = join_cluster_codes(fields.group_by("path", "id", maintain_order=True).mean(), scored.cases)
    paths_by_frequency = rates.group_by("path").len().sort("len", "path", descending=[True, False])["path"]
    rates = rates.filter(pl.col("path").is_in(paths_by_frequency.head(MAX_REPORTED_FIELD_COUNT).implode()))
    partitions = rates.partition_by("path", as_dict=True, include_key=False)
    return {path: partitions[(path,)] for (path,) in sorted(partitions)}


def summarize_fields(scored: ScoreTable, spec: ScorerSpec) -> dict[str, Any]:
    """Return `fields`, with `n, count, rate, low, high` for each path; nothing if the scorer `spec` has no fields."""
    fields = {
        path: estimate_rate(rates["value"].to_numpy(), get_cluster_codes(rates)).to_dict()
        for path, rates in compute_case_field_rates(scored, spec).items()
    }
    return {"fields": fields} if fields else {}
