"""Agreement and bias metrics that the calibrations of pointwise and pairwise judges share."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from evaltools import stats
from evaltools.scoring.aggregation import estimate_rate

_METRIC_NAMES = ("agreement", "kappa", "false_pass", "false_fail")
_METRICS_SCHEMA = pl.Schema(
    {"n": pl.Int64} | {f"{name}{suffix}": pl.Float64 for name in _METRIC_NAMES for suffix in ("", "_low", "_high")}
)


def estimate_event_rate(rows: pl.DataFrame, event: pl.Expr) -> dict[str, Any]:
    """Return the rate of `event` where it is not null, with an interval over the `cluster` column."""
    events = rows.select("cluster", event=event).drop_nulls("event")
    rate = estimate_rate(events["event"].to_numpy(), events["cluster"].to_list())
    return {"n": rate.n, "count": rate.count, "value": rate.rate, "low": rate.low, "high": rate.high}


def compute_agreement_metrics(rows: pl.DataFrame) -> dict[str, Any]:
    """Return agreement, kappa and both error rates of `passed` against `truly_passed`."""
    labels, clusters = rows["truly_passed"].to_list(), rows["cluster"].to_list()
    agreement = stats.agreement(labels, rows["passed"].to_list(), [False, True], clusters=clusters)
    return {
        "n": agreement.n,
        "agreement": asdict(agreement.rate),
        "kappa": asdict(agreement.kappa),
        "false_pass": estimate_event_rate(rows.filter(~pl.col("truly_passed")), pl.col("passed")),
        "false_fail": estimate_event_rate(rows.filter("truly_passed"), ~pl.col("passed")),
    }


def build_agreement_table(partitions: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return one row of `compute_agreement_metrics` for each partition."""
    rows = [
        [metrics["n"], *(metrics[name][key] for name in _METRIC_NAMES for key in ("value", "low", "high"))]
        for metrics in map(compute_agreement_metrics, partitions)
    ]
    return pl.DataFrame(rows, schema=_METRICS_SCHEMA, orient="row")


def summarize_bias(bias: stats.Estimate, n: int) -> dict[str, Any] | None:
    """Return the report entry of `bias`, which is `flagged` if its interval excludes 0; None if it has no interval."""
    if bias.low is None or bias.high is None:
        return None
    return {"n": n, **asdict(bias), "flagged": bias.low > 0 or bias.high < 0}


def is_same_model_family(model: str | None, family_names: Collection[str]) -> bool:
    """Return whether `model` is one of `family_names`, or a variant with a suffix such as a date or a size."""
    return model is not None and any(f"{model}-".casefold().startswith(f"{name}-".casefold()) for name in family_names)
