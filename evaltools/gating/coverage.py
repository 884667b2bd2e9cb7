"""The gate's findings on missing evidence that could hide a regression."""

from collections.abc import Iterator, Mapping

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.errors import format_truncated_list
from evaltools.gating.policy import GateFinding
from evaltools.gating.regressions import GateSlice
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.scoring.recommendation import format_recommendation
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.scoring.spec import ScorerSpec
from evaltools.stats.gate import is_large_drop, rule
from evaltools.text.figures import format_change_magnitude, format_count, percent

_ANSWER_KEY_COLUMNS = frozenset({"reference", "tests", "expected_tool_calls"})


def check_coverage(
    comparison: Comparison, changes: pl.DataFrame, slices: Mapping[GateSlice, pl.DataFrame], margin: float
) -> Iterator[GateFinding]:
    """Yield an inconclusive finding for each gap in the evidence."""
    baseline = comparison.baseline
    if comparison.candidate.sampling_design:  # the gap may be in cases that were not requested
        baseline = baseline.parent or baseline
    if len(ids := find_unchecked_references(baseline)):
        cases = baseline.cases.filter(pl.col("id").is_in(ids.implode()))
        reason = (
            f"No check compares the output with `reference` in {format_count(len(ids), 'case')} "
            f"({format_truncated_list(ids.to_list())}), so a wrong answer there cannot fail. "
            f"{format_recommendation(cases)}"
        )
        yield GateFinding("unchecked references", "inconclusive", reason)
    if (unverified_rate := float(changes["unverified"].sum()) / changes.height) > margin + 1e-9:
        reason = (
            f"On {percent(unverified_rate)} of the pairs the baseline has no answer and the candidate does not pass, "
            f"which could hide a drop larger than the margin of {format_change_magnitude(margin)}. Generate the "
            "baseline's missing answers."
        )
        yield GateFinding("baseline answers", "inconclusive", reason)
    if comparison.left_out.get("samples"):
        yield from _check_unpaired_samples(comparison, margin)
    for gate_slice, rows in slices.items():
        yield from _check_slice_coverage(gate_slice, rows)


def find_unchecked_references(scored: Scored) -> pl.Series:
    """Return the ids of the cases whose only correctness criterion is a `reference` that no check uses."""

    def checks_correctness(spec: ScorerSpec) -> bool:
        # Without the defaults, a custom check is the user's definition of correctness, whatever it reads.
        is_custom_definition = not (spec.portable or scored.settings.defaults)
        return bool(_ANSWER_KEY_COLUMNS & set(spec.reads)) or spec.traits.is_imported or is_custom_definition

    names = [spec.name for spec in scored.specs if spec.check and not spec.default and checks_correctness(spec)]
    checked_ids = scored.aligned.cases["id"].gather(scored.table.filter(pl.col("scorer").is_in(names))["row"])
    ids = scored.cases["id"].filter(find_unchecked_reference_cases(scored.cases))
    return ids.filter(~ids.is_in(checked_ids.implode()))


def _check_slice_coverage(gate_slice: GateSlice, rows: pl.DataFrame) -> Iterator[GateFinding]:
    counts = {
        "are unscored": float(rows["unscored"].sum()),
        "have no answer in the baseline and do not pass": float(rows["unverified"].sum()),
    }
    worst_changes = rows["worst_change"].to_numpy()
    if any(counts.values()) and is_large_drop(rows["before"].to_numpy().clip(-worst_changes), worst_changes):
        gaps = " and ".join(f"{percent(count / rows.height)} {cause}" for cause, count in counts.items() if count)
        reason = f"Of the pairs for {gate_slice.name}, {gaps}, so a regression there cannot be excluded."
        yield GateFinding(f"coverage: {gate_slice.name}", "inconclusive", reason)


def _check_unpaired_samples(comparison: Comparison, margin: float) -> Iterator[GateFinding]:
    """Yield a finding if the samples that pairing dropped admit a drop larger than `margin`."""
    baseline, candidate = ((run.parent or run).tally for run in (comparison.baseline, comparison.candidate))
    pairs = baseline.join(candidate, on="id", maintain_order="left").join(comparison.pairs, on="id", how="semi")
    if pairs.is_empty():
        return
    bound = rule(pairs["share"], pairs["share_right"], clusters=get_cluster_codes(pairs), margin=margin).bound
    if bound <= -margin:
        reason = (
            f"Over every sample, including the {format_count(comparison.left_out['samples'])} that only one run has, "
            f"a drop of up to {format_change_magnitude(bound)} is not excluded. Generate as many samples for both runs."
        )
        yield GateFinding("unpaired samples", "inconclusive", reason)
