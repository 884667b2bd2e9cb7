"""Operational metrics of a run: latency, tokens, cost, failure rates and an agent's steps and calls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from evaltools.runs.prices import CostModel
from evaltools.runs.run import TOKEN_COLUMNS
from evaltools.scoring.agent_metrics import compute_agent_counts
from evaltools.tables.schema import ANSWERED_STATUSES

STATUS_BY_RATE_NAME = {"timeout_rate": "timeout", "error_rate": "error", "truncation_rate": "truncated"}


def add_retry_tokens(results: pl.DataFrame) -> pl.DataFrame:
    """Return `results` with the tokens of each output's earlier attempts added to its token counts."""

    def sum_attempts(name: str) -> pl.Expr:
        last_count = pl.col(name) if name in results.columns else pl.lit(None, pl.Int64)
        not_cache_count = not name.startswith("cache")
        is_unknown = pl.col("status").is_in(ANSWERED_STATUSES) & last_count.is_null() & not_cache_count
        total = pl.coalesce(last_count.fill_null(0) + pl.col(f"earlier_{name}"), last_count)
        return pl.when(~is_unknown).then(total).alias(name)

    return results.with_columns(sum_attempts(name) for name in TOKEN_COLUMNS if f"earlier_{name}" in results.columns)


def compute_output_costs(
    results: pl.DataFrame, prices: Mapping[str, Any] | None, model: str | None
) -> pl.Series | None:
    """Return the cost of each output including its retries, or None unless all have token counts and a price."""
    return CostModel(prices, model).compute_costs(add_retry_tokens(results))


def summarize_operations(results: pl.DataFrame, costs: pl.Series | None) -> dict[str, Any]:
    """Return the `operations` entry of the report. Rates are over all requests, and latency includes timeouts."""
    results = add_retry_tokens(results)

    def sum_tokens(name: str) -> int | None:
        if name not in results.columns or results[name].filter(results["status"].is_in(ANSWERED_STATUSES)).has_nulls():
            return None
        return int(results[name].sum())

    def compute_rate(mask: pl.Series) -> float:
        return int(mask.sum()) / results.height

    latencies = results["latency_s"].drop_nulls().to_numpy() if "latency_s" in results.columns else np.empty(0)
    input_tokens, output_tokens = sum_tokens("input_tokens"), sum_tokens("output_tokens")
    total_cost = None if costs is None else round(float(np.sum(costs.to_numpy())), 12)
    return {
        "n": results.height,
        "latency_p50": float(np.quantile(latencies, 0.5)) if latencies.size else None,
        "latency_p95": float(np.quantile(latencies, 0.95)) if latencies.size else None,
        "latency_mean": float(np.mean(latencies)) if latencies.size else None,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "tokens": None if input_tokens is None or output_tokens is None else input_tokens + output_tokens,
        "cost": total_cost,
        "cost_per_answer": None if total_cost is None else total_cost / results.height,
        **{name: compute_rate(results["status"] == status) for name, status in STATUS_BY_RATE_NAME.items()},
        "retry_rate": compute_rate(results["retries"] > 0) if "retries" in results.columns else None,
        **_summarize_agent_counts(compute_agent_counts(results)),
    }


def _summarize_agent_counts(counts: pl.DataFrame) -> dict[str, float]:
    """Return the total of each count, and its mean over the outputs that have it."""
    totals = {column.name: int(column.sum()) for column in counts}
    return totals | {f"{name}_per_answer": total / counts[name].count() for name, total in totals.items()}
