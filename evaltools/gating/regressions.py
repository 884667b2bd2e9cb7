"""The gate's findings on regressions: overall, by capability, in the refusal rates and in discovered slices."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.comparison.slice_search import find_merged_slice_names, screen_regressed_slices
from evaltools.gating.policy import GateFinding
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.stats.gate import GateTestResult, PairedChanges, apply_rule
from evaltools.text.figures import format_change_magnitude, format_count, format_p_value_clause, percent


@dataclass(frozen=True)
class GateSlice:
    """A capability or a refusal rate that the gate tests."""

    name: str
    is_refusal_rate: bool = False

    @property
    def rule(self) -> str:
        return self.name if self.is_refusal_rate else f"slice: {self.name}"


def split_slices(
    cases: pl.DataFrame, changes: pl.DataFrame, refusal_changes: Mapping[str, pl.DataFrame]
) -> dict[GateSlice, pl.DataFrame]:
    """Return the changes frame of each slice. Their number depends on `cases` alone, never on the outputs."""
    names = cases["capability"].unique().sort()
    partitions = changes.partition_by("capability", as_dict=True)
    slices = {GateSlice(name): partitions.get((name,), changes.clear()) for name in names} if len(names) > 1 else {}
    return slices | {GateSlice(name, is_refusal_rate=True): rows for name, rows in refusal_changes.items()}


def apply_gate_rule(changes: pl.DataFrame, slices: Mapping[GateSlice, pl.DataFrame], margin: float) -> GateTestResult:
    """Apply the statistical decision rule to changes frames."""
    bound_rows = changes.drop_nulls("bound_change")
    slice_changes: dict[Hashable, PairedChanges] = {key: to_paired_changes(rows) for key, rows in slices.items()}
    bound_changes, bound_clusters = bound_rows["bound_change"].to_numpy(), get_cluster_codes(bound_rows)
    return apply_rule(to_paired_changes(changes), slice_changes, bound_changes, bound_clusters, margin)


def to_paired_changes(rows: pl.DataFrame) -> PairedChanges:
    symmetric = rows["symmetric_change"]
    # A further test can only matter where the baseline has incomplete outputs that `symmetric` counts as gains.
    stricter = [rows[name] for name in ("untruncated_change", "complete_change") if (rows[name] < symmetric).any()]
    tested = [column.to_numpy() for column in (symmetric, *stricter)]
    return PairedChanges(rows["before"].to_numpy(), rows["change"].to_numpy(), tested, get_cluster_codes(rows))


def describe_change(rows: pl.DataFrame, invert: bool = False) -> str:
    """Return both rates and the flip counts over the pairs with a baseline result. `invert` gives error rates."""
    known_count, pass_count, net_change, lost_count = (
        float(rows[name].sum()) for name in ("known", "before", "change", "lost")
    )
    baseline_rate, candidate_rate = (
        percent(abs(invert - count / known_count) if known_count else None)
        for count in (pass_count, pass_count + net_change)
    )
    regressed_count, fixed_count = int((rows["change"] < 0).sum()), int((rows["change"] > 0).sum())
    details = f"{format_count(regressed_count)} regressed, {format_count(fixed_count)} fixed"
    if lost_count:
        details += f"; {percent(lost_count / known_count)} of the candidate's answers are incomplete or unscored"
    scope = " on the answers that the baseline has" if known_count < rows.height else ""
    scope += ", taking unchecked answers as passes" if rows["assumed"].sum() else ""
    return f"from {baseline_rate} to {candidate_rate}{scope} ({details})"


def describe_sample_size(test_result: GateTestResult) -> str:
    """Return a sentence on how many more cases or clusters would make an inconclusive result conclusive."""
    noun = "cluster" if test_result.is_clustered else "case"
    if test_result.additional_clusters_needed is None:
        return f"More {noun}s like these would not settle it."
    return f"About {format_count(test_result.additional_clusters_needed, f'more {noun}')} like these would settle it."


def check_overall(changes: pl.DataFrame, test_result: GateTestResult, margin: float) -> GateFinding:
    """Return the finding on the overall pass rate."""
    if test_result.overall_regressed:
        evidence = (
            "which is a collapse, however few the clusters"
            if test_result.collapsed
            else f"which is more than noise (one-sided {format_p_value_clause(test_result.p_overall)})"
        )
        return GateFinding("overall", "fail", f"The pass rate fell {describe_change(changes)}, {evidence}.")
    bound_text, margin_text = format_change_magnitude(test_result.bound), format_change_magnitude(margin)
    if test_result.bound > 0:
        reason = f"The pass rate rose {describe_change(changes)}; the gain is at least {bound_text}."
        return GateFinding("overall", "pass", reason)
    if test_result.bound > -margin:
        reason = f"Any drop in the pass rate is at most {bound_text}, inside the margin of {margin_text}."
        return GateFinding("overall", "pass", reason)
    assumption = ", with unscored pairs counted as regressions," if changes["unscored"].sum() else ""
    hint = f" {describe_sample_size(test_result)}" if test_result.verdict == "inconclusive" else ""
    reason = (
        f"No overall regression is significant, but a drop of up to {bound_text}{assumption} is not excluded, "
        f"and the margin is {margin_text}.{hint}"
    )
    return GateFinding("overall", "inconclusive", reason)


def check_slices(
    slices: Mapping[GateSlice, pl.DataFrame], test_result: GateTestResult, refusal_rates: bool
) -> list[GateFinding]:
    """Return the findings on the capabilities, or with `refusal_rates` on the two refusal rates."""
    findings, keys = [], [key for key in slices if key.is_refusal_rate == refusal_rates]
    for key in (key for key in keys if key in test_result.regressed_slices or key in test_result.suspect_slices):
        subject = f"The {key.name} rose" if refusal_rates else f"The pass rate for {key.name} fell"
        change = f"{subject} {describe_change(slices[key], invert=refusal_rates)}"
        if key in test_result.regressed_slices:
            p_value_clause = format_p_value_clause(test_result.regressed_slices[key])
            reason = f"{change}; one-sided {p_value_clause}, corrected for {format_count(len(slices), 'slice')}."
            findings.append(GateFinding(key.rule, "fail", reason))
        else:
            hint = "Too few cases or clusters changed to exclude noise; read those flips, or add cases"
            findings.append(GateFinding(key.rule, "inconclusive", f"{change}. {hint}."))
    if findings or not keys:
        return findings
    if refusal_rates:
        return [GateFinding("refusal rates", "pass", "No refusal rate shows a significant regression.")]
    return [GateFinding("slices", "pass", f"None of the {len(keys)} capabilities shows a significant regression.")]


def check_discovered_slices(comparison: Comparison, changes: pl.DataFrame) -> Iterator[GateFinding]:
    """Yield a finding for each slice of the cases' metadata with a significant regression."""
    if not (screened := screen_regressed_slices(comparison.candidate.cases, changes)):
        return
    # Only the screen is monotone, so it decides; merging overlapping slices only selects clearer names.
    merged_names = find_merged_slice_names(comparison.candidate.cases, comparison.scored_pairs)
    for name in [name for name in merged_names if name in screened] or [next(iter(screened))]:
        ids, p_adjusted = screened[name]
        change = describe_change(changes.filter(pl.col("id").is_in(ids.implode())))
        p_value_clause = format_p_value_clause(p_adjusted)
        reason = f"The pass rate for the discovered slice {name} fell {change}; corrected {p_value_clause}."
        yield GateFinding(f"discovered slice: {name}", "inconclusive", reason)
