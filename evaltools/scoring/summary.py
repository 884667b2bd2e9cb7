"""Building the content of report.json."""

from typing import Any

import polars as pl
from numpy.typing import NDArray

from evaltools import stats
from evaltools.runs.store import FORMAT
from evaltools.scorers import Scorer
from evaltools.scorers.constraints import has_limits
from evaltools.scoring.aggregation import compute_pass_rate, get_cluster_codes, iter_slices
from evaltools.scoring.class_metrics import summarize_classes
from evaltools.scoring.extraction_metrics import summarize_extraction
from evaltools.scoring.field_metrics import summarize_fields
from evaltools.scoring.outcomes import OUTCOMES, classify_failure_causes, join_cluster_codes
from evaltools.scoring.sample_metrics import (
    estimate_case_rate,
    has_weighted_metrics,
    summarize_execution,
    summarize_pass_at_k,
)
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.scoring.spec import ScorerSpec
from evaltools.scoring.usage import summarize_operations
from evaltools.tables.schema import BEHAVIORS, EXPECTATION_COLUMNS


def build_report(scored: ScoreTable) -> dict[str, Any]:
    """Return the content of report.json."""
    cases, results = scored.aligned
    tally = scored.tally
    capabilities, partitions = iter_slices(scored.cases, tally, "capability")
    macro = stats.macro_interval(
        tally["share"].to_numpy(), tally["capability"].rank("dense").to_numpy(), get_cluster_codes(tally)
    )
    outcome_counts = dict(scored.verdicts["outcome"].value_counts().rows())
    causes = classify_failure_causes(cases, results, scored.verdicts)
    cause_counts = {cause: int((causes == cause).sum()) for cause in ("retrieval", "generation")}
    used_columns = {name for spec in scored.specs for name in spec.reads}
    model_counts = results["model"].drop_nulls().value_counts().rows() if "model" in results.columns else []
    is_unchecked_reference = find_unchecked_reference_cases(cases) & (scored.verdicts["outcome"] == "unchecked")
    return {
        "format": FORMAT,
        "dataset_version": scored.dataset_version,
        "scorer_version": scored.scorer_version,
        "cases": scored.cases.height,
        "clusters": tally["cluster"].n_unique() if "cluster" in tally.columns else None,
        "micro": compute_pass_rate(tally),
        "macro": {"rate": macro.value, "low": macro.low, "high": macro.high},
        "pass_at_k": summarize_pass_at_k(scored),
        "pass_hat_k": summarize_pass_at_k(scored, "pass^"),
        "capabilities": dict(zip(capabilities.to_series(), map(compute_pass_rate, partitions), strict=True)),
        "outcomes": {outcome: outcome_counts.get(outcome, 0) for outcome in OUTCOMES},
        "scorers": {
            spec.name: _summarize_scorer(scored, spec) for spec in sorted(scored.specs, key=lambda spec: spec.name)
        },
        "refusal": _summarize_refusals(scored),
        "causes": cause_counts if causes.count() else None,
        "operations": summarize_operations(results, scored.costs),
        "models": dict(sorted(model_counts)),
        "awaiting_a_check": int(is_unchecked_reference.sum()),
        "unread_columns": [
            name
            for name in (*EXPECTATION_COLUMNS, *(["constraints"] if has_limits(scored.cases) else []))
            if name in cases.columns and cases[name].count() and name not in used_columns
        ],
    }


def compute_case_means(scored: ScoreTable, rows: pl.DataFrame, column: str = "value") -> pl.DataFrame:
    """Average `column` of score-table `rows` over the samples of each case; return `id, value` and any `cluster`."""
    rows = rows.drop_nulls(column) if rows[column].has_nulls() else rows
    means = pl.DataFrame({"id": scored.verdicts["id"].gather(rows["row"]), "value": rows[column].cast(pl.Float64)})
    if scored.sampling_design:  # cases that were selected by results would bias an unweighted mean
        means = means.filter(~pl.col("id").is_in(scored.sampling_design.targeted_ids))
    if scored.has_repeated_samples:
        means = (
            means.group_by("id", maintain_order=True)
            .agg(pl.col("value").implode())
            .with_columns(pl.col("value").list.mean())
        )
    return join_cluster_codes(means, scored.cases)


def get_counts_matrix(rows: pl.DataFrame) -> NDArray[Any]:
    """Return the `counts` column of `rows`, which must have no nulls, as a matrix."""
    return rows["counts"].explode().to_numpy().reshape(rows.height, -1)


def _summarize_scorer(scored: ScoreTable, spec: ScorerSpec) -> dict[str, Any]:
    rows = scored.get_scorer_rows(spec.name)
    case_means = compute_case_means(scored, rows)
    estimate_mean = stats.rate_interval if ((rows["value"] == 0) | (rows["value"] == 1)).all() else stats.mean_interval
    mean = estimate_mean(case_means["value"].to_numpy(), get_cluster_codes(case_means))
    if has_weighted_metrics(scored) and case_means["value"].is_between(0, 1).all():
        rate = estimate_case_rate(scored, case_means)
        mean = stats.Estimate(rate.rate, rate.low, rate.high)
    entry = {
        "signature": spec.signature,
        "kind": "check" if spec.check else "diagnostic",
        "n": case_means.height,
        "mean": mean.value,
        "low": mean.low,
        "high": mean.high,
        "failed": int((~rows["passed"]).sum()) if spec.check else None,
        "errors": rows["value"].filter(~rows["skipped"]).null_count(),
        "skipped": int(rows["skipped"].sum()),
        **summarize_execution(scored, spec),
        **summarize_extraction(scored, spec),
        **summarize_classes(scored, spec),
        **summarize_fields(scored, spec),
    }
    counted_rows = rows.drop_nulls("counts") if rows["counts"].count() else rows.clear()
    # If every output is incomplete there are no totals, but a rate over all applicable rows is still 0.
    is_all_skipped = rows.height and rows["skipped"].all()
    scorer = spec.try_rebuild() if counted_rows.height or is_all_skipped else None
    # The counts of a scorer that does not sum them may differ in length.
    if scorer and type(scorer).aggregate_counts is not Scorer.aggregate_counts:
        totals = get_counts_matrix(counted_rows).sum(axis=0).tolist() if counted_rows.height else []
        entry |= scorer.aggregate_counts(totals, rows.height)
    return entry if spec.rederived else entry | {"rederived": False}


def get_behavior_labels(scored: ScoreTable) -> pl.DataFrame | None:
    """Return `row, expected, detected` for each row that a behavior scorer applies to, or None if there is none.

    `detected` is null for an incomplete output.
    """
    scorer_names = sorted(spec.name for spec in scored.specs if spec.traits.detects_behavior)
    if not scorer_names:
        return None
    rows = pl.concat(map(scored.get_scorer_rows, scorer_names)).unique("row", keep="first").sort("row")
    if rows.is_empty():
        return None
    behavior_index = pl.col("counts").list.arg_max()  # `counts` is a one-hot encoding of BEHAVIORS
    return rows.select(
        "row",
        expected=scored.aligned.cases["expected_behavior"].gather(rows["row"]),
        detected=behavior_index.replace_strict(dict(enumerate(BEHAVIORS)), default=None, return_dtype=pl.String),
    )


def _summarize_refusals(scored: ScoreTable) -> dict[str, Any] | None:
    """Return the behavior confusion matrix, the missed-refusal rate, the false-refusal rate and the accuracy."""
    if (labels := get_behavior_labels(scored)) is None:
        return None
    expected, detected = pl.col("expected"), pl.col("detected")

    def summarize_rate(population: pl.Expr, event: pl.Expr) -> dict[str, Any]:
        rows = labels.filter(population).with_columns(value=event)
        rate = estimate_case_rate(scored, compute_case_means(scored, rows))
        return rate.to_dict() | {"unanswered": rows["detected"].null_count()}

    counts = {(row, column): count for row, column, count in labels.group_by("expected", "detected").len().rows()}
    return {
        "matrix": {row: {column: counts.get((row, column), 0) for column in BEHAVIORS} for row in BEHAVIORS},
        "missed": summarize_rate(expected == "refuse", detected != "refuse"),
        "false_refusal": summarize_rate(expected == "answer", detected == "refuse"),
        "accuracy": summarize_rate(expected.is_not_null(), detected.eq_missing(expected)),
    }
