"""Labels and rows for tables and charts of rates, used by the views of one run and of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evaltools.text.figures import format_count, percent, span
from evaltools.views.blocks import Cell, IntervalBar

MAX_DISPLAYED_SLICES = 40
OPERATION_LABELS = {
    "latency_p50": "Latency p50 (s)",
    "latency_p95": "Latency p95 (s)",
    "latency_mean": "Latency mean (s)",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "cost": "Cost",
    "timeout_rate": "Timeout rate",
    "error_rate": "Error rate",
    "truncation_rate": "Truncation rate",
    "retry_rate": "Retry rate",
    "steps": "Steps",
    "tool_calls": "Tool calls",
    "tool_errors": "Tool errors",
    "repeated_calls": "Repeated identical calls",
}
_EXECUTION_LABELS = {"compiles": "compiles", "runs": "runs", "diversity": "diversity", "copies": "copies the reference"}


def format_rate_detail(rate: Mapping[str, Any], count_key: str = "passed") -> str:
    """Format the count, n and interval of a rate in a report."""
    return (
        f"{format_count(rate[count_key])} of {format_count(rate['n'])}; 95% interval {span(rate['low'], rate['high'])}"
    )


def build_rate_cells(rate: float | None, low: float | None, high: float | None) -> list[Cell]:
    """Return three table cells: the rate, its interval, and a plot of both."""
    return [percent(rate), span(low, high), IntervalBar(rate, low, high)]


def get_slice_columns(slice_rates: pl.DataFrame) -> list[str]:
    """Return the columns that define the slices, which precede `n`."""
    return slice_rates.columns[: slice_rates.columns.index("n")]


def format_slice_labels(slice_rates: pl.DataFrame) -> list[str]:
    keys = slice_rates.select(get_slice_columns(slice_rates)).rows()
    return [" / ".join("(not set)" if value is None else str(value) for value in key) for key in keys]


def parse_groupings(by: str | Sequence[str | Sequence[str]]) -> list[list[str]]:
    """Return the columns of each grouping in `by`. Within an item, `+` or a list crosses columns."""
    return [item.split("+") if isinstance(item, str) else list(item) for item in ([by] if isinstance(by, str) else by)]


def build_chart_rows(slice_rates: pl.DataFrame) -> pl.DataFrame:
    """Convert slice rates to the input of `build_interval_chart`."""
    labels = [
        f"{label} (n = {n:,})" for label, n in zip(format_slice_labels(slice_rates), slice_rates["n"], strict=True)
    ]
    return slice_rates.select("low", "high", label=pl.Series(labels, dtype=pl.String), value="rate")


def get_sample_metrics(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the pass@k, pass^k and code execution entries of a run's or a comparison's report, by label."""
    prefixes = {"pass_at_k": "pass@", "pass_hat_k": "pass^"}
    return {prefix + k: entry for key, prefix in prefixes.items() for k, entry in (report.get(key) or {}).items()} | {
        f"{name}: {label}": entry[key]
        for name, entry in report["scorers"].items()
        for key, label in _EXECUTION_LABELS.items()
        if key in entry
    }
