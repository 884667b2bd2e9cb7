"""The hard limits of a policy on a run that stopped early: met, violated or still open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from evaltools import stats
from evaltools.comparison.comparison import Comparison
from evaltools.gating.limits import TOLERANCE, check_hard_limits, select_floor_case_ids
from evaltools.gating.policy import GateFinding, GateVerdict, Policy
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.scoring.outcomes import join_cluster_codes
from evaltools.scoring.sampling_weights import select_sampling_weights
from evaltools.scoring.scored import Scored
from evaltools.scoring.summary import get_behavior_labels
from evaltools.text.figures import percent, span

_RATE_LIMITS = (
    "max_unscored_rate",
    "max_missed_refusal_rate",
    "max_false_refusal_rate",
    "max_timeout_rate",
    "max_retry_rate",
    "max_latency_p95",
)


def check_open_limits(
    comparison: Comparison, changes: pl.DataFrame, baseline: Scored, policy: Policy
) -> Iterator[GateFinding]:
    """Yield each hard limit as settled by a confidence sequence, or as still open."""
    candidate = comparison.candidate.parent or comparison.candidate
    results = candidate.aligned.results

    case_keys = candidate.add_sampling_weights(
        join_cluster_codes(candidate.cases.select("id", "capability"), candidate.cases)
    )

    def is_sampled(ids: pl.Series) -> bool:
        return bool(ids.is_in(candidate.cases["id"].implode()).all())

    def settle_rate(
        rule: str, rows: pl.DataFrame, limit: float, is_floor: bool = False, is_complete: bool = False
    ) -> GateFinding:
        case_means = rows.group_by("id", maintain_order=True).agg(pl.col("value").cast(pl.Float64).mean())
        case_means = case_means.join(case_keys, on="id", maintain_order="left")
        if is_complete and case_means.height:  # the rate is exact, and weights would only distort it
            mean = float(case_means["value"].to_numpy().mean())
            estimate = stats.Estimate(mean, mean, mean)
        else:
            weights, clusters = select_sampling_weights(case_means), get_cluster_codes(case_means)
            estimate = stats.estimate_anytime_mean(case_means["value"], weights, clusters)
        low, high = estimate.low, estimate.high
        verdict: GateVerdict = "inconclusive"
        if low is not None and high is not None:
            min_excess, max_excess = (limit - high, limit - low) if is_floor else (low - limit, high - limit)
            verdict = "pass" if max_excess <= TOLERANCE else "fail" if min_excess > TOLERANCE else verdict
        state = {"pass": "is met", "fail": "is violated", "inconclusive": "is still open"}[verdict]
        return GateFinding(
            rule,
            verdict,
            f"The limit {rule} of {percent(limit)} {state}: the rate is {percent(estimate.value)} ({span(low, high)}).",
        )

    unscored = settle_rate("max_unscored_rate", changes.select("id", value="unscored"), policy.max_unscored_rate)
    yield (
        unscored
        if unscored.verdict != "fail" or changes["worsened"].sum()
        else replace(unscored, verdict="inconclusive")
    )
    for name, floor in policy.floors.items():
        ids = select_floor_case_ids(baseline.cases, name)
        rows = candidate.tally.filter(pl.col("id").is_in(ids.implode())).select("id", value="share")
        yield settle_rate(f"floor: {name}", rows, floor, is_floor=True, is_complete=is_sampled(ids))
    for rule, expected in (("max_missed_refusal_rate", "refuse"), ("max_false_refusal_rate", "answer")):
        if (limit := getattr(policy, rule)) is None:
            continue
        rows = results.select("id", value=pl.lit(False)).clear()
        if (labels := get_behavior_labels(candidate)) is not None:
            labels = labels.filter(expected=expected)
            is_error = ((labels["detected"] == "refuse") != (expected == "refuse")).fill_null(True)
            rows = results[labels["row"]].select("id", value=is_error)
        is_complete = bool(rows.height) and is_sampled(baseline.cases.filter(expected_behavior=expected)["id"])
        yield settle_rate(rule, rows, limit, is_complete=is_complete)
    if policy.max_timeout_rate is not None:
        yield settle_rate(
            "max_timeout_rate", results.select("id", value=pl.col("status") == "timeout"), policy.max_timeout_rate
        )
    if policy.max_retry_rate is not None:
        yield settle_rate("max_retry_rate", results.select("id", value=pl.col("retries") > 0), policy.max_retry_rate)
    if policy.max_latency_p95 is not None:
        is_slow = (pl.col("latency_s") > policy.max_latency_p95).fill_null(True)
        yield settle_rate("max_latency_p95 (requests above it)", results.select("id", value=is_slow), 0.05)
    # A failed must_pass case is final, and cost only grows. Any other limit needs the complete run.
    final_limits = Policy(must_pass=policy.must_pass, max_cost=policy.max_cost)
    settled = [
        finding
        for finding in check_hard_limits(comparison, changes, final_limits)
        if finding.rule == "must_pass" or (finding.rule, finding.verdict) == ("max_cost", "fail")
    ]
    yield from settled
    settled_rules = {"margin", "floors", "min_judge_labels", "min_judge_kappa", "cost_tolerance", *_RATE_LIMITS}
    settled_rules |= {finding.rule for finding in settled}
    for rule, value in policy.json_values.items():
        if rule not in settled_rules and value not in (None, {}, []):
            yield GateFinding(rule, "inconclusive", f"The limit {rule} is still open: it needs the complete run.")
