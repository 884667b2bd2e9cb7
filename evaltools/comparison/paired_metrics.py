"""Paired changes between two runs: in the pass rate, in pass@k, in each scorer and in the operational metrics."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from evaltools import stats
from evaltools.comparison.class_changes import compute_class_changes
from evaltools.scoring.agent_metrics import compute_agent_counts
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.scoring.class_metrics import encode_row_clusters
from evaltools.scoring.extraction_metrics import compute_case_unextracted_rates
from evaltools.scoring.field_metrics import compute_case_field_rates
from evaltools.scoring.sample_metrics import (
    SampleMetric,
    compute_case_execution_rates,
    compute_case_pass_at_k,
    select_k_values,
)
from evaltools.scoring.sampling_weights import select_sampling_weights
from evaltools.scoring.scored import Scored
from evaltools.scoring.spec import ScorerSpec
from evaltools.scoring.summary import compute_case_means, get_counts_matrix
from evaltools.scoring.usage import STATUS_BY_RATE_NAME, add_retry_tokens
from evaltools.stats.e_values import compute_anytime_p_value

PAIRED_METRICS_SCHEMA = pl.Schema(
    dict.fromkeys(["n", "both_pass", "regressed", "fixed", "both_fail"], pl.Int64)
    | dict.fromkeys(["baseline_rate", "candidate_rate", "delta", "low", "high", "p_value"], pl.Float64)
)
_LATENCY_QUANTILES = {"latency_p50": 0.5, "latency_p95": 0.95}


@dataclass(frozen=True)
class PairedChange:
    """A metric on both runs over `n` pairs, and its change with a confidence interval and a two-sided p-value."""

    n: int
    baseline: float | None
    candidate: float | None
    delta: float | None
    low: float | None
    high: float | None
    p_value: float | None


def summarize_paired_change(
    pairs: pl.DataFrame, *, is_rate: bool = True, quantile: float | None = None, level: float = 0.95
) -> PairedChange:
    """Return the change in the rate, mean or `quantile` between the columns `before` and `after` of `pairs`.

    The interval is over the `cluster` column if `pairs` has one. With the `sampling_weight` of a run that stopped
    early, a rate is weighted, and its interval and p-value are valid at any stopping time.
    """
    before, after, clusters = pairs["before"].to_numpy(), pairs["after"].to_numpy(), get_cluster_codes(pairs)
    if "sampling_weight" in pairs.columns and pairs.height:
        weights = select_sampling_weights(pairs).to_numpy()
        change = stats.estimate_anytime_mean(after - before, weights, clusters, level, minimum=-1)
        rates = [float(np.average(values, weights=weights)) for values in (before, after)]
        p_value = compute_anytime_p_value(after - before, weights, clusters)
        return PairedChange(pairs.height, rates[0], rates[1], change.value, change.low, change.high, p_value)
    if quantile is not None:
        estimate = stats.paired_quantile(before, after, quantile, clusters, level)
    else:
        estimate = (stats.paired_rates if is_rate else stats.paired_means)(before, after, clusters, level)
    baseline, candidate = (
        float(np.mean(values) if quantile is None else np.quantile(values, quantile)) if pairs.height else None
        for values in (before, after)
    )
    return PairedChange(pairs.height, baseline, candidate, **asdict(estimate))


def compute_paired_metrics(pairs: pl.DataFrame) -> dict[str, Any]:
    """Return the flip counts and the change in the pass rate of scored `pairs`, in `PAIRED_METRICS_SCHEMA`."""
    before, after = pairs["before"].to_numpy(), pairs["after"].to_numpy()
    masks = {"both_pass": (before == 1) & (after == 1), "regressed": after < before, "fixed": after > before}
    counts = {name: int(mask.sum()) for name, mask in masks.items()}
    change = asdict(summarize_paired_change(pairs))
    return {
        "n": change.pop("n"),
        **counts,
        "both_fail": pairs.height - sum(counts.values()),
        "baseline_rate": change.pop("baseline"),
        "candidate_rate": change.pop("candidate"),
        **change,
    }


def compute_pass_at_k_change(pairs: pl.DataFrame, k: int, metric: SampleMetric = "pass@") -> dict[str, Any]:
    """Return the `PairedChange` in pass@k or pass^k over scored `pairs`, as a dict."""
    probabilities = {
        side: compute_case_pass_at_k(pairs["id"], pairs[f"samples_{side}"], pairs[f"passes_{side}"], k, metric)
        for side in ("before", "after")
    }
    return asdict(summarize_paired_change(pairs.with_columns(**probabilities)))


def summarize_pass_at_k_changes(pairs: pl.DataFrame, metric: SampleMetric = "pass@") -> dict[str, Any] | None:
    """Return the change in pass@k or pass^k for each reported k; None without repeated samples."""
    sample_counts = pl.concat([pairs["samples_before"], pairs["samples_after"]])
    return {str(k): compute_pass_at_k_change(pairs, k, metric) for k in select_k_values(sample_counts, metric)} or None


def _compare_values(
    before: pl.DataFrame, after: pl.DataFrame, *, is_rate: bool = True, quantile: float | None = None
) -> dict[str, Any]:
    """Return the `PairedChange` between two `id, value` frames over their common ids, as a dict."""
    pairs = before.rename({"value": "before"}).join(after.select("id", after="value"), on="id", maintain_order="left")
    return asdict(summarize_paired_change(pairs, is_rate=is_rate, quantile=quantile))


def compute_scorer_changes(
    baseline: Scored, candidate: Scored, baseline_spec: ScorerSpec, candidate_spec: ScorerSpec
) -> dict[str, Any]:
    """Return the change in a scorer's mean over the cases scored in both runs, and in its further metrics."""
    baseline_rows = baseline.get_scorer_rows(baseline_spec.name)
    candidate_rows = candidate.get_scorer_rows(candidate_spec.name)
    is_binary = all(rows["value"].is_in([0.0, 1.0]).all() for rows in (baseline_rows, candidate_rows))
    before, after = compute_case_means(baseline, baseline_rows), compute_case_means(candidate, candidate_rows)
    # An interval that is valid under stopping needs bounded values.
    if candidate.sampling_design and all(means["value"].is_between(0, 1).all() for means in (before, after)):
        before = candidate.add_sampling_weights(before)
    changes = _compare_values(before, after, is_rate=candidate_spec.check and is_binary)
    if corpus_change := _compute_corpus_change(candidate, candidate_spec, baseline_rows, candidate_rows):
        changes["corpus"] = {"n": changes["n"], **corpus_change}
    candidate_rates = compute_case_execution_rates(candidate, candidate_spec)
    for name, baseline_rates in compute_case_execution_rates(baseline, baseline_spec).items():
        if name in candidate_rates:
            changes[name] = _compare_values(candidate.add_sampling_weights(baseline_rates), candidate_rates[name])
    baseline_unextracted = compute_case_unextracted_rates(baseline, baseline_spec)
    candidate_unextracted = compute_case_unextracted_rates(candidate, candidate_spec)
    if baseline_unextracted is not None and candidate_unextracted is not None:
        changes["unextracted"] = _compare_values(baseline_unextracted, candidate_unextracted)
    baseline_fields = compute_case_field_rates(baseline, baseline_spec)
    if field_changes := {
        path: _compare_values(baseline_fields[path], rates)
        for path, rates in compute_case_field_rates(candidate, candidate_spec).items()
        if path in baseline_fields
    }:
        changes["fields"] = field_changes
    return changes | compute_class_changes(baseline, candidate, baseline_spec, candidate_spec)


def _compute_corpus_change(
    candidate: Scored, spec: ScorerSpec, baseline_rows: pl.DataFrame, candidate_rows: pl.DataFrame
) -> dict[str, Any] | None:
    """Return the change in a corpus-level score such as BLEU, or None if the scorer has none."""
    if "corpus" not in candidate.report["scorers"][spec.name] or (scorer := spec.try_rebuild()) is None:
        return None
    pairs = baseline_rows.drop_nulls("counts").join(
        candidate_rows.drop_nulls("counts"), on="row", maintain_order="left"
    )
    if pairs.is_empty():
        return None

    def compute_corpus_score(totals: Any) -> float:
        return float(scorer.aggregate_counts(totals.tolist(), pairs.height)["corpus"])

    before, after = get_counts_matrix(pairs), get_counts_matrix(pairs.select(counts="counts_right"))
    clusters = encode_row_clusters(candidate).gather(pairs["row"]).to_numpy()
    return {
        "baseline": compute_corpus_score(before.sum(axis=0)),
        "candidate": compute_corpus_score(after.sum(axis=0)),
        **asdict(stats.paired_pooled(before, after, compute_corpus_score, clusters)),
    }


def compute_operation_changes(baseline: Scored, candidate: Scored) -> dict[str, Any]:
    """Return the change in each operational metric that both runs have. Counts and cost are per output."""
    baseline_values, candidate_values = _get_operation_values(baseline), _get_operation_values(candidate)
    changes = {}
    for name in (name for name in baseline_values if name in candidate_values):
        before, after = (
            values[name].to_frame("value").with_row_index("row") for values in (baseline_values, candidate_values)
        )
        if name in _LATENCY_QUANTILES:
            # A quantile is over outputs, not over case means, so the samples of a case form a cluster.
            clusters = encode_row_clusters(candidate)
            before, after = (rows.select("value", id="row", cluster=clusters).drop_nulls() for rows in (before, after))
            changes[name] = _compare_values(before, after, quantile=_LATENCY_QUANTILES[name])
        else:
            is_rate = before["value"].dtype == pl.Boolean
            before, after = compute_case_means(baseline, before), compute_case_means(candidate, after)
            changes[name] = _compare_values(before, after, is_rate=is_rate)
    return changes


def _get_operation_values(scored: Scored) -> dict[str, pl.Series]:
    """Return the value of each operational metric for each aligned row."""
    results = add_retry_tokens(scored.aligned.results)
    values = {}
    if "latency_s" in results.columns:
        values = dict.fromkeys([*_LATENCY_QUANTILES, "latency_mean"], results["latency_s"])
    values |= {name: results[name] for name in results.columns if name in ("input_tokens", "output_tokens")}
    if scored.costs is not None:
        values["cost"] = scored.costs
    values |= {name: results["status"] == status for name, status in STATUS_BY_RATE_NAME.items()}
    if "retries" in results.columns:
        values["retry_rate"] = results["retries"].fill_null(0) > 0
    return values | compute_agent_counts(results).to_dict()
