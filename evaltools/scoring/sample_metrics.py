"""Metrics of repeated and executed samples: pass@k, pass^k, and the compile, run, copy and diversity rates."""

from typing import Any, Literal

import polars as pl

from evaltools import stats
from evaltools.errors import InputError, format_truncated_list
from evaltools.scorers.execution.base import EXECUTION_COUNT_NAMES
from evaltools.scoring.aggregation import RateEstimate, estimate_rate, get_cluster_codes
from evaltools.scoring.outcomes import join_cluster_codes
from evaltools.scoring.sampling_weights import select_sampling_weights
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.spec import ScorerSpec
from evaltools.stats.passk import pass_at_k, pass_hat_k, validate_integer

_STANDARD_K_VALUES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)

SampleMetric = Literal["pass@", "pass^"]
"""Whether any of k samples must pass, or all of them."""
_ESTIMATORS = {"pass@": pass_at_k, "pass^": pass_hat_k}


def has_weighted_metrics(scored: ScoreTable) -> bool:
    """Return whether the metrics of `scored` other than pass rates are weighted, because it stopped early."""
    return scored.sampling_design is not None and scored.sampling_design.version > 1


def estimate_case_rate(scored: ScoreTable, case_rates: pl.DataFrame) -> RateEstimate:
    """Return the mean `value`, from 0 to 1, of one row per case of `scored`; weighted after an early stop."""
    estimate = estimate_rate(case_rates["value"].to_numpy(), get_cluster_codes(case_rates))
    if not has_weighted_metrics(scored):
        return estimate
    rows = scored.add_sampling_weights(case_rates)
    weighted = stats.estimate_anytime_mean(rows["value"], select_sampling_weights(rows), get_cluster_codes(rows))
    return RateEstimate(estimate.count, estimate.n, weighted.value, weighted.low, weighted.high)


def select_k_values(sample_counts: pl.Series, metric: SampleMetric = "pass@") -> list[int]:
    """Return the values of k to report, up to the minimum of `sample_counts`; none without repeated samples."""
    if not (sample_counts > 1).any():
        return []
    min_count = int(sample_counts.sort()[0])
    # pass^k falls fastest at small k, so none of those is left out.
    k_values = sorted({*_STANDARD_K_VALUES, *(range(1, 9) if metric == "pass^" else ())})
    return [*(k for k in k_values if k < min_count), min_count]


def compute_case_pass_at_k(
    ids: pl.Series, sample_counts: pl.Series, pass_counts: pl.Series, k: int, metric: SampleMetric = "pass@"
) -> pl.Series:
    """Return pass@k or pass^k for each case."""
    k = validate_integer(k, "k", 1)
    if len(undersampled_ids := ids.filter(sample_counts < k)):
        raise InputError(
            f"{metric}{k} needs at least {k} samples of every case, and there are fewer of "
            f"{format_truncated_list(undersampled_ids.to_list())}; "
            f"use k up to {sample_counts.sort()[0]}, or generate more samples"
        )
    count_pairs = list(zip(sample_counts, pass_counts, strict=True))
    probabilities = {pair: _ESTIMATORS[metric](*pair, k) for pair in set(count_pairs)}
    return pl.Series([probabilities[pair] for pair in count_pairs], dtype=pl.Float64)


def estimate_pass_at_k(scored: ScoreTable, k: int, metric: SampleMetric = "pass@") -> stats.Estimate:
    """Return the mean pass@k or pass^k over the checked cases, with its interval; weighted after an early stop."""
    tally = scored.tally
    probabilities = compute_case_pass_at_k(tally["id"], tally["samples"], tally["passes"], k, metric)
    if scored.sampling_design:
        return stats.estimate_anytime_mean(probabilities, select_sampling_weights(tally), get_cluster_codes(tally))
    return stats.rate_interval(probabilities.to_numpy(), get_cluster_codes(tally))


def summarize_pass_at_k(scored: ScoreTable, metric: SampleMetric = "pass@") -> dict[str, Any] | None:
    """Return `{k: {n, rate, low, high}}` for the report; None without repeated samples."""
    if not scored.has_repeated_samples or (scored.sampling_design and not has_weighted_metrics(scored)):
        return None
    estimates = {
        str(k): estimate_pass_at_k(scored, k, metric) for k in select_k_values(scored.tally["samples"], metric)
    }
    return {
        k: {"n": scored.tally.height, "rate": estimate.value, "low": estimate.low, "high": estimate.high}
        for k, estimate in estimates.items()
    } or None


def compute_case_execution_rates(scored: ScoreTable, spec: ScorerSpec) -> dict[str, pl.DataFrame]:
    """Return `id, value` and any `cluster` for each execution metric of the scorer `spec`.

    An incomplete output neither compiles nor runs. A sample whose case is invalid is excluded.
    """
    if not spec.traits.executes_code:
        return {}
    rows = scored.get_scorer_rows(spec.name).filter(pl.col("skipped") | pl.col("counts").is_not_null())
    counts = {
        name: pl.col("counts").list.get(index, null_on_oob=True) for index, name in enumerate(EXECUTION_COUNT_NAMES)
    }
    rows = rows.select(id=scored.verdicts["id"].gather(rows["row"]), **counts)

    def average_by_case(frame: pl.DataFrame, column: str) -> pl.DataFrame:
        return frame.group_by("id").agg(value=pl.col(column).fill_null(0).sum() / pl.len())

    # Diversity is the proportion of sample pairs that differ, which does not depend on the sample count.
    copy_count = pl.col("len").cast(pl.Float64)
    sample_count = copy_count.sum()
    programs = rows.drop_nulls("program").group_by("id", "program").len().filter(sample_count.over("id") > 1)
    identical_rate = (copy_count * (copy_count - 1)).sum() / (sample_count * (sample_count - 1))
    rates = {
        "compiles": average_by_case(rows, "compiles"),
        "runs": average_by_case(rows, "runs"),
        "copies": average_by_case(rows.filter(pl.col("has_reference") == 1), "copies"),
        "diversity": programs.group_by("id").agg(value=1 - identical_rate),
    }
    keys = join_cluster_codes(scored.cases.select("id"), scored.cases)
    return {name: keys.join(frame, on="id", maintain_order="left") for name, frame in rates.items() if frame.height}


def summarize_execution(scored: ScoreTable, spec: ScorerSpec) -> dict[str, Any]:
    """Return `{n, rate, low, high}` for each of `compiles`, `runs`, `copies` and `diversity` that applies."""
    return {
        name: estimate_case_rate(scored, frame).to_dict(count_key=None)
        for name, frame in compute_case_execution_rates(scored, spec).items()
    }
