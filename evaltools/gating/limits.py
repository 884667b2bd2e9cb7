"""The hard limits of a policy, which involve no statistical test."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.gating.policy import GateFinding, Policy
from evaltools.scorers.where import match_any_value
from evaltools.scoring.aggregation import compute_pass_rate
from evaltools.scoring.sample_metrics import estimate_pass_at_k
from evaltools.scoring.scored import Scored
from evaltools.scoring.summary import get_behavior_labels
from evaltools.text.figures import format_count, format_number, percent, span

TOLERANCE = 1e-12
_Formatter = Callable[[float], str]


def check_hard_limits(comparison: Comparison, changes: pl.DataFrame, policy: Policy) -> Iterator[GateFinding]:
    """Yield a finding for each limit that `policy` sets."""
    # Pairing may drop cases or samples, but limits apply to the entire candidate run.
    candidate = comparison.candidate.parent or comparison.candidate
    yield _check_unscored_rate(changes, policy.max_unscored_rate)
    yield from _check_floors(candidate, policy)
    yield from _check_scorer_floors(candidate, policy)
    yield from _check_pass_hat_k_floors(candidate, policy)
    if policy.must_pass:
        yield _check_must_pass(candidate, [str(case_id) for case_id in policy.must_pass])
    if policy.max_missed_refusal_rate is not None:
        yield _check_refusal_rate(candidate, "missed", "refuse", policy.max_missed_refusal_rate)
    if policy.max_false_refusal_rate is not None:
        yield _check_refusal_rate(candidate, "false", "answer", policy.max_false_refusal_rate)
    yield from _check_operations(candidate, policy)


def _check_maximum(
    rule: str, subject: str, value: float, limit: float, formatter: _Formatter, details: str = ""
) -> GateFinding:
    is_violated = value > limit + TOLERANCE
    relation = "above" if is_violated else "within"
    reason = f"{subject} is {formatter(value)}{details}, {relation} the limit of {formatter(limit)}."
    return GateFinding(rule, "fail" if is_violated else "pass", reason)


def _check_minimum(
    rule: str, subject: str, value: float, floor: float, formatter: _Formatter, details: str = ""
) -> GateFinding:
    is_violated = value < floor - TOLERANCE
    relation = "below" if is_violated else "meeting"
    reason = f"{subject} is {formatter(value)}{details}, {relation} the floor of {formatter(floor)}."
    return GateFinding(rule, "fail" if is_violated else "pass", reason)


def _check_unscored_rate(changes: pl.DataFrame, limit: float) -> GateFinding:
    """Apply `max_unscored_rate`. If no output is worse than the baseline's, a violation is only inconclusive."""
    unscored_count = float(changes["unscored"].sum())
    rate, details = (
        unscored_count / max(changes.height, 1),
        f" ({format_count(unscored_count)} of {format_count(changes.height)})",
    )
    finding = _check_maximum("max_unscored_rate", "The share of pairs left unscored", rate, limit, percent, details)
    if finding.verdict == "fail" and not changes["worsened"].sum():
        return replace(finding, verdict="inconclusive")
    return finding


def _check_operations(candidate: Scored, policy: Policy) -> Iterator[GateFinding]:
    limits: list[tuple[str, float | None, str, _Formatter, str]] = [
        ("timeout_rate", policy.max_timeout_rate, "The timeout rate", percent, "status"),
        ("retry_rate", policy.max_retry_rate, "The retry rate", percent, "a retries column"),
        ("latency_p95", policy.max_latency_p95, "The p95 latency in seconds", format_number, "a latency_s column"),
        ("cost", policy.max_cost, "The cost", format_number, "prices, and token counts for every answer"),
    ]
    for metric, limit, subject, formatter, requirement in limits:
        if limit is None:
            continue
        if (value := candidate.report["operations"][metric]) is None:
            raise InputError(f"the policy sets max_{metric}, which needs {requirement}; add that, or drop the limit")
        if metric == "latency_p95":
            value = _compute_censored_latency_p95(candidate)
        yield _check_maximum(f"max_{metric}", subject, value, limit, formatter)


def _compute_censored_latency_p95(candidate: Scored) -> float:
    """Return the p95 latency, counting a timeout without a recorded latency as infinite."""
    results = candidate.aligned.results
    latencies = results["latency_s"].drop_nulls().sort()
    censored_count = int(((results["status"] == "timeout") & results["latency_s"].is_null()).sum())
    rank = 0.95 * (len(latencies) + censored_count - 1)
    return math.inf if rank > len(latencies) - 1 else float(np.interp(rank, range(len(latencies)), latencies))


def reject_similarity_only_checks(scored: Scored, ids: pl.Series | None, subject: str) -> None:
    """Raise InputError if every check on the cases `ids` (None for all) is a similarity metric."""
    rows = scored.table
    if ids is not None:
        rows = rows.filter(scored.verdicts["id"].is_in(ids.implode()).gather(rows["row"]))
    applied_names = set(rows["scorer"].unique())
    checks = [spec for spec in scored.specs if spec.check and spec.name in applied_names]
    if checks and all(spec.similarity for spec in checks):
        raise InputError(
            f"{subject} rests on {format_truncated_list([spec.name for spec in checks])} alone. Overlap and embedding "
            "scores barely change when an answer is negated or a number changes, so they cannot decide a verdict; "
            "add a check such as contains, answer_match, numeric or semantic_match"
        )


def select_floor_case_ids(cases: pl.DataFrame, name: str) -> pl.Series:
    """Return the ids of the cases that the floor `name` covers: a capability, `column=value` or `overall`."""
    column, separator, value = name.partition("=")
    if name in cases["capability"]:
        return cases["id"].filter(cases["capability"] == name)
    if separator and column.strip() in cases.columns:
        return cases["id"].filter(match_any_value(cases[column.strip()], [value.strip()]))
    if name == "overall":
        return cases["id"]
    raise make_unknown_name_error("slice in the policy's floors,", name, [*cases["capability"].unique(), "overall"])


def _check_floors(candidate: Scored, policy: Policy) -> Iterator[GateFinding]:
    for name, floor in policy.floors.items():
        ids = select_floor_case_ids(candidate.cases, name)
        estimate = compute_pass_rate(candidate.tally.filter(pl.col("id").is_in(ids.implode())))
        if not estimate["n"]:
            raise InputError(f'the policy sets a floor for "{name}", which has no checked case; correct or drop it')
        reject_similarity_only_checks(candidate, ids, f'the floor for "{name}"')
        counts = f"{format_count(estimate['passed'])} of {format_count(estimate['n'])}"
        details = f" ({counts}; {span(estimate['low'], estimate['high'])})"
        yield _check_minimum(f"floor: {name}", f"The pass rate for {name}", estimate["rate"], floor, percent, details)


def _check_scorer_floors(candidate: Scored, policy: Policy) -> Iterator[GateFinding]:
    for name, floor in policy.scorer_floors.items():
        if (rows := candidate.get_scorer_rows(name)).is_empty():
            scorer_names = [key for key, entry in candidate.report["scorers"].items() if entry["n"]]
            raise make_unknown_name_error("scorer in the policy's scorer_floors,", name, scorer_names)
        # An output without a score counts as 0; otherwise timeouts on hard cases would raise the mean.
        mean = float(rows["value"].fill_null(0).to_numpy().mean())
        yield _check_minimum(f"scorer floor: {name}", f"The mean of {name}", mean, floor, format_number)


def _check_pass_hat_k_floors(candidate: Scored, policy: Policy) -> Iterator[GateFinding]:
    for k, floor in policy.pass_hat_k_floors.items():
        estimate = estimate_pass_at_k(candidate, int(k), "pass^")
        details = f" (n = {format_count(candidate.tally.height)}; {span(estimate.low, estimate.high)})"
        subject = f"pass^{k}, the probability that all of {k} samples pass,"
        yield _check_minimum(f"pass^k floor: {k}", subject, estimate.value or 0.0, floor, percent, details)


def _check_must_pass(candidate: Scored, ids: list[str]) -> GateFinding:
    pass_rates = dict(candidate.tally.filter(pl.col("id").is_in(ids)).select("id", "share").rows())
    if unknown_ids := [case_id for case_id in ids if case_id not in pass_rates]:
        raise InputError(
            f"the policy's must_pass names {format_truncated_list(unknown_ids)}, which the checked cases do not "
            "include; correct the list"
        )
    reject_similarity_only_checks(candidate, pl.Series(ids), "must_pass")
    if failed_ids := [case_id for case_id in ids if pass_rates[case_id] < 1]:
        reason = f"Cases that must pass did not: {format_truncated_list(failed_ids, 10)}."
        return GateFinding("must_pass", "fail", reason)
    return GateFinding("must_pass", "pass", f"Every case that must pass did ({format_count(len(ids))}).")


def _check_refusal_rate(candidate: Scored, error_type: str, expected_behavior: str, limit: float) -> GateFinding:
    rule = f"max_{error_type}_refusal_rate"
    labels = get_behavior_labels(candidate)
    if labels is None or (rows := labels.filter(expected=expected_behavior)).is_empty():
        raise InputError(
            f"the policy sets {rule}, which needs the behavior scorer and such cases; add them, or drop the limit"
        )
    # An incomplete output counts as an error; otherwise timeouts would help to meet the limit.
    error_count = int(((rows["detected"] == "refuse") != (expected_behavior == "refuse")).fill_null(True).sum())
    counts = f"{format_count(error_count)} of {format_count(rows.height)}"
    if incomplete_count := rows["detected"].null_count():
        counts += f", {format_count(incomplete_count)} of them unanswered"
    subject = f"The {error_type}-refusal rate"
    return _check_maximum(rule, subject, error_count / rows.height, limit, percent, f" ({counts})")
