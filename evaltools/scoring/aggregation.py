"""Rates with confidence intervals, overall and by slice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from evaltools import stats
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.scoring.sampling_weights import select_sampling_weights
from evaltools.tables import parsers

RATE_SCHEMA = pl.Schema(
    {"n": pl.Int64, "passed": pl.Float64, "rate": pl.Float64, "low": pl.Float64, "high": pl.Float64}
)


@dataclass(frozen=True)
class RateEstimate:
    """A rate with its 95% confidence interval.

    Attributes
    ----------
    count : int or float
        Number of events. It is fractional only if the observations are proportions of repeated samples.
    n : int
        Number of observations.
    rate, low, high : float or None
        ``count / n`` and the bounds of its interval; None if `n` is 0.
    """

    count: float
    n: int
    rate: float | None
    low: float | None
    high: float | None

    def to_dict(self, count_key: str | None = "count") -> dict[str, Any]:
        """Return ``n, count, rate, low, high`` for a report.

        Parameters
        ----------
        count_key : str or None, default "count"
            Key under which `count` is stored; None omits it.
        """
        count = {count_key: self.count} if count_key else {}
        return {"n": self.n, **count, "rate": self.rate, "low": self.low, "high": self.high}


class Slices(NamedTuple):
    """The distinct values of the slicing columns, and one partition of a frame for each row of `keys`."""

    keys: pl.DataFrame
    partitions: list[pl.DataFrame]


def estimate_rate(values: ArrayLike, clusters: ArrayLike | None = None) -> RateEstimate:
    """Return the rate of `values` (booleans or proportions), with an interval over `clusters` if given."""
    proportions = np.asarray(values, dtype=np.float64)
    estimate = stats.rate_interval(proportions, clusters)
    count = round_count(float(np.sum(proportions)))
    return RateEstimate(count, len(proportions), estimate.value, estimate.low, estimate.high)


def get_cluster_codes(frame: pl.DataFrame) -> NDArray[Any] | None:
    """Return the `cluster` column of `frame`, or None if it has none."""
    return frame["cluster"].to_numpy() if "cluster" in frame.columns else None


def round_count(count: float) -> float:
    """Round a case count to an int, unless repeated samples make it fractional."""
    return round(count) if abs(count - round(count)) < 1e-9 else round(count, 9)


def compute_pass_rate(tally: pl.DataFrame) -> dict[str, Any]:
    """Return `n, passed, rate, low, high` for rows of `Scored.tally`."""
    estimate = estimate_rate(tally["share"].to_numpy(), get_cluster_codes(tally))
    if "sampling_weight" in tally.columns:  # the run stopped early
        weighted = stats.estimate_anytime_mean(tally["share"], select_sampling_weights(tally), get_cluster_codes(tally))
        estimate = RateEstimate(estimate.count, estimate.n, weighted.value, weighted.low, weighted.high)
    return estimate.to_dict("passed")


def iter_slices(cases: pl.DataFrame, frame: pl.DataFrame, by: str | Sequence[str]) -> Slices:
    """Partition `frame` by the values that `cases` has in the columns `by`.

    A case with a list, such as tags, is in the slice of each item. Null is a value too.
    """
    column_names = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    if not column_names:
        raise InputError('by must name a column to slice by, such as "capability"')
    for name in column_names:
        if name not in cases.columns:
            raise make_unknown_name_error("column to slice by,", name, cases.columns)
    column_by_key = {f"key {index}": name for index, name in enumerate(column_names)}
    key_names = list(column_by_key)
    case_keys = cases.select("id", *(pl.col(name).alias(key) for key, name in column_by_key.items()))
    for key in key_names:
        if case_keys[key].dtype == parsers.STRING_LIST_DTYPE:
            case_keys = case_keys.with_columns(pl.col(key).list.unique()).explode(key, empty_as_null=True)
        elif case_keys[key].dtype == parsers.NESTED_JSON_DTYPE:
            case_keys = case_keys.with_columns(pl.col(key).struct.field("json").alias(key))
    keys = case_keys.select(key_names).unique().sort(key_names, nulls_last=True)
    keyed_frame = frame.join(case_keys, on="id", maintain_order="left")
    partitions = keyed_frame.partition_by(key_names, as_dict=True, include_key=False)
    return Slices(keys.rename(column_by_key), [partitions.get(key, frame.clear()) for key in keys.rows()])


def join_slice_metrics(keys: pl.DataFrame, metrics: pl.DataFrame) -> pl.DataFrame:
    """Stack slice `keys` and `metrics` horizontally. A key column named like a metric gets the prefix `case_`."""
    return keys.rename({name: f"case_{name}" for name in keys.columns if name in metrics.columns}).hstack(metrics)


def compute_slice_rates(cases: pl.DataFrame, tally: pl.DataFrame, by: str | Sequence[str]) -> pl.DataFrame:
    """Return `n, passed, rate, low, high` for each slice of `cases` by the columns `by`."""
    keys, partitions = iter_slices(cases, tally, by)
    metrics = pl.DataFrame([compute_pass_rate(partition) for partition in partitions], schema=RATE_SCHEMA)
    if (metrics["passed"] % 1 == 0).all():
        metrics = metrics.with_columns(pl.col("passed").cast(pl.Int64))
    return join_slice_metrics(keys, metrics)
