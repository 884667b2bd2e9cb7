"""The gate's findings on a run that stopped early. `inconclusive` here means that a rule is still open."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from evaltools import stats
from evaltools.comparison.comparison import Comparison
from evaltools.errors import InputError, format_truncated_list
from evaltools.gating import regressions
from evaltools.gating.coverage import check_coverage
from evaltools.gating.paired_changes import REFUSAL_RATES, compute_refusal_changes
from evaltools.gating.policy import GateFinding, Policy
from evaltools.gating.regressions import GateSlice
from evaltools.gating.sequential_limits import check_open_limits
from evaltools.scoring.outcomes import encode_clusters
from evaltools.scoring.sampling_weights import SamplingDesign
from evaltools.scoring.scored import Scored
from evaltools.scoring.summary import get_behavior_labels
from evaltools.stats import sequential
from evaltools.stats.sampling_plan import CaseMask, Population, SamplingPlan, build_sampling_plan
from evaltools.stats.validation import IndexArray
from evaltools.text.figures import format_change_magnitude, format_count, format_p_value_clause

# The gate needs the plan after every round, and building it sorts the whole suite.
_PLANS: WeakKeyDictionary[Scored, dict[Hashable, SamplingPlan]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SequentialUsage:
    """What a sequential gate used and saved. A request is one sample of one case; retries are not counted.

    Attributes
    ----------
    requests_used, requests_saved : int
        The requests that were made, and those that the complete suite would have needed in addition.
    cost_used, cost_saved : float or None
        The cost of generation, and its weighted extrapolation to the other cases. None without prices.
    """

    requests_used: int
    requests_saved: int
    cost_used: float | None
    cost_saved: float | None


@dataclass(frozen=True)
class SequentialTestResult(stats.GateTestResult):
    """The test result after a round, with the slices that the next round should favor, in order."""

    target_slices: tuple[Hashable, ...] = ()


def measure_usage(candidate: Scored) -> SequentialUsage:
    """Return the usage of a sequential run, whether it stopped early or finished."""
    results, costs, design = candidate.aligned.results, candidate.costs, candidate.sampling_design
    remaining_count = design.case_count - candidate.cases.height if design else 0
    requests_saved = remaining_count * results.height // candidate.cases.height
    if costs is None:
        return SequentialUsage(results.height, requests_saved, None, None)
    weights = candidate.add_sampling_weights(results.select("id"))
    cost_saved = float(costs.dot(weights["sampling_weight"] - 1) or 0) if design else 0.0
    return SequentialUsage(results.height, requests_saved, float(costs.sum()), cost_saved)


def plan_requests(baseline: Scored, design: SamplingDesign) -> SamplingPlan:
    """Return the plan for the cases of `baseline`, with a `GateSlice` for each slice that the gate tests."""
    plans, key = _PLANS.setdefault(baseline, {}), (design.seed, *design.priority_ids)
    if key not in plans:
        plans[key] = _build_plan(baseline, design)
    return plans[key]


def _build_plan(baseline: Scored, design: SamplingDesign) -> SamplingPlan:
    cases = baseline.cases.with_row_index("case index")
    partitions = cases.select("case index", "capability").partition_by("capability", as_dict=True)
    groups = {GateSlice(name): rows for (name,), rows in sorted(partitions.items())} if len(partitions) > 1 else {}
    if (labels := get_behavior_labels(baseline)) is not None:
        for name, expected in REFUSAL_RATES.items():
            ids = baseline.aligned.results["id"].gather(labels.filter(expected=expected)["row"])
            groups[GateSlice(name, is_refusal_rate=True)] = cases.filter(pl.col("id").is_in(ids.implode()))
    slices: dict[Hashable, IndexArray] = {
        key: rows["case index"].to_numpy() for key, rows in groups.items() if len(rows)
    }
    clusters = encode_clusters(cases)["cluster"] if "cluster" in cases.columns else cases["case index"]
    priority_cases = cases["id"].is_in(design.priority_ids).arg_true().to_numpy()
    return build_sampling_plan(clusters.to_numpy(), slices, priority_cases, design.seed)


def add_targeted_cases(
    design: SamplingDesign, plan: SamplingPlan, ids: pl.Series, is_observed: CaseMask
) -> SamplingDesign:
    """Return `design` for the sample `is_observed` of the suite `ids`."""
    is_targeted, is_in_capability_sample = plan.find_targeted_cases(is_observed), np.zeros_like(is_observed)
    for key, population in plan.slices.items():
        prefix = population.select_prefix(is_observed)
        is_capability = isinstance(key, GateSlice) and not key.is_refusal_rate
        if is_capability and (len(prefix) == len(population.indices) or is_targeted[prefix].any()):
            is_in_capability_sample[prefix] = True
    return replace(
        design,
        targeted_ids=ids.filter(is_targeted).to_list(),
        capability_sample_ids=ids.filter(is_in_capability_sample).to_list(),
    )


def check_early_stop(
    comparison: Comparison, changes: pl.DataFrame, design: SamplingDesign, policy: Policy
) -> tuple[list[GateFinding], stats.GateTestResult]:
    """Return the findings and the test result for a candidate that has only some of the baseline's cases."""
    baseline = comparison.baseline.parent or comparison.baseline
    if baseline.cases.height != design.case_count:
        raise InputError(
            f"the candidate stopped early on a suite of {design.case_count:,} cases, and this baseline has "
            f"{baseline.cases.height:,}; use the baseline that it was run against, or finish the run"
        )
    plan = plan_requests(baseline, design)
    is_observed = baseline.cases["id"].is_in(comparison.candidate.cases["id"].implode()).to_numpy()
    ranks = baseline.cases.select("id", cluster=pl.Series(plan.ranks)).filter(is_observed)

    def add_ranks(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.drop("cluster", strict=False).join(ranks, on="id", maintain_order="left")

    def observe(rows: pl.DataFrame, population: Population) -> sequential.ObservedChanges:
        bounded = rows["bound_change"].fill_null(np.nan).to_numpy()
        pairs, prefix_end = regressions.to_paired_changes(rows), population.find_prefix_end(is_observed)
        return sequential.ObservedChanges(pairs, bounded, prefix_end, population.max_cluster_size)

    ranked = add_ranks(changes)
    refusal_changes = {name: add_ranks(rows) for name, rows in compute_refusal_changes(comparison).items()}
    sampled = regressions.split_slices(baseline.cases, ranked, refusal_changes)
    slices = {key: sampled.get(key, ranked.clear()) for key in plan.slices if isinstance(key, GateSlice)}
    overall = observe(ranked, plan.suite)
    observed: dict[Hashable, sequential.ObservedChanges] = {
        key: observe(rows, plan.slices[key]) for key, rows in slices.items()
    }
    result, bound = sequential.apply_sequential_rule(overall, observed, policy.margin), overall.compute_lower_bound()
    # Only the prefix that a test reads is a uniformly random sample, so only its rates describe the population.
    uniform_changes = ranked.filter(pl.col("cluster") < overall.prefix_end)
    uniform_slices = {
        key: rows.filter(pl.col("cluster") < observed[key].prefix_end) if key in result.regressed_slices else rows
        for key, rows in slices.items()
    }
    findings = [
        _check_overall(uniform_changes, result, bound, policy.margin),
        *_check_slices(uniform_slices, result),
        *check_open_limits(comparison, changes, baseline, policy),
    ]
    if result.verdict == "pass":  # these can only prevent a pass
        findings += regressions.check_discovered_slices(comparison, changes)
        findings += check_coverage(comparison, uniform_changes, slices, policy.margin)
    cluster_count = len(np.unique(plan.ranks[is_observed]))
    return findings, SequentialTestResult(
        verdict=result.verdict,
        p_overall=result.p_overall,
        overall_regressed=result.overall_regressed,
        regressed_slices=result.regressed_slices,
        bound=bound,
        cluster_count=cluster_count,
        is_clustered=bool(cluster_count < is_observed.sum()),
        additional_clusters_needed=None,
        target_slices=tuple(result.target_slices),
    )


def _check_overall(
    changes: pl.DataFrame, result: sequential.SequentialResult, bound: float, margin: float
) -> GateFinding:
    if result.overall_regressed:
        evidence = f"one-sided {format_p_value_clause(result.p_overall)}, valid at any stopping time"
        return GateFinding(
            "overall", "fail", f"In the sample, the pass rate fell {regressions.describe_change(changes)}; {evidence}."
        )
    drop, margin_text = format_change_magnitude(min(bound, 0)), format_change_magnitude(margin)
    if result.excludes_overall_drop and bound > 0:
        return GateFinding(
            "overall", "pass", f"The pass rate rose; the gain is at least {format_change_magnitude(bound)}."
        )
    if result.excludes_overall_drop:
        return GateFinding(
            "overall", "pass", f"Any drop in the pass rate is at most {drop}, inside the margin of {margin_text}."
        )
    return GateFinding(
        "overall", "inconclusive", f"A drop of up to {drop} is not yet excluded, and the margin is {margin_text}."
    )


def _check_slices(slices: dict[GateSlice, pl.DataFrame], result: sequential.SequentialResult) -> Iterator[GateFinding]:
    for key, rows in slices.items():
        if key in result.regressed_slices:
            subject = f"The {key.name} rose" if key.is_refusal_rate else f"The pass rate for {key.name} fell"
            p_value_clause = format_p_value_clause(result.regressed_slices[key])
            evidence = f"one-sided {p_value_clause}, corrected for {format_count(len(slices), 'slice')}"
            yield GateFinding(
                key.rule, "fail", f"{subject} {regressions.describe_change(rows, key.is_refusal_rate)}; {evidence}."
            )
    if open_names := [key.name for key in slices if key in result.open_slices]:
        yield GateFinding("slices", "inconclusive", f"More cases are needed for {format_truncated_list(open_names)}.")
    elif slices and not result.regressed_slices:
        drop = format_change_magnitude(sequential.SLICE_MARGIN)
        yield GateFinding("slices", "pass", f"Every slice is complete, or excludes a drop of {drop}.")
