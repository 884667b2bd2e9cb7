"""The caveats that are listed under a pass rate or a change in it."""

from collections.abc import Iterator

import polars as pl

from evaltools.comparison import label_correction
from evaltools.comparison.comparison import Comparison
from evaltools.errors import format_alternatives, format_truncated_list
from evaltools.scoring.outcomes import INCOMPLETE_OUTCOMES
from evaltools.scoring.recommendation import format_recommendation
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.text.figures import format_count, percent, span
from evaltools.views.sequential import describe_early_stop

_EXCLUSION_REASONS = {
    "only_baseline": "that only the baseline has",
    "only_candidate": "that only the candidate has",
    "changed": "whose input or labels differ",
}


def list_run_caveats(scored: Scored) -> list[str]:
    return [
        *describe_early_stop(scored),
        *_iter_outcome_caveats(scored),
        *_iter_scorer_caveats(scored),
        *_iter_data_caveats(scored),
        *_iter_judge_caveats(scored),
    ]


def _format_error(error: str) -> str:
    """Truncate `error`, and replace backticks, which a bullet would display as code."""
    return error[:200].replace("`", "'")


def _iter_outcome_caveats(scored: Scored) -> Iterator[str]:
    counts = scored.report["outcomes"]
    if counts["unchecked"]:
        yield f"No check applies to {format_count(counts['unchecked'], 'answer')}, which the pass rate leaves out."
    if unchecked_reference_count := scored.report["awaiting_a_check"]:
        cases = scored.aligned.cases
        cases = cases.filter(find_unchecked_reference_cases(cases) & (scored.verdicts["outcome"] == "unchecked"))
        yield (
            f"{format_count(unchecked_reference_count)} of them have a reference and no must_contain. "
            f"{format_recommendation(cases.unique('id'))}"
        )
    if incomplete_counts := [f"{format_count(counts[name])} {name}" for name in INCOMPLETE_OUTCOMES if counts[name]]:
        yield f"Counted as not passed for lack of a complete answer: {format_alternatives(incomplete_counts, 'and')}."
    if counts["error"] and "error" in scored.outputs.columns:
        errors = scored.outputs.filter(status="error")["error"].drop_nulls()
        if len(errors):
            yield f"The system's first error: {_format_error(errors[0])}"


def _iter_scorer_caveats(scored: Scored) -> Iterator[str]:
    spec_by_name = {spec.name: spec for spec in scored.specs}
    for name, entry in scored.report["scorers"].items():
        spec = spec_by_name[name]
        if entry["errors"]:
            first_error = scored.get_scorer_rows(name).filter(pl.col("value").is_null())["reason"].drop_nulls()[0]
            yield (
                f"{name} could not score {format_count(entry['errors'], 'answer')}. "
                f"The first error: {_format_error(first_error)}"
            )
        if spec.check and (unextracted := entry.get("unextracted")) and unextracted["count"]:
            yield (
                f"{name} found no answer to compare in {percent(unextracted['rate'])} of "
                f"{format_count(unextracted['n'], 'case')} ({span(unextracted['low'], unextracted['high'])}), "
                "which fail. If they do hold an answer, set its `extract`."
            )
        if spec.check and not entry["n"] + entry["errors"] + entry["skipped"]:
            yield f"The check {name} applies to none of these cases."
        if not (spec.rederived or spec.traits.is_judge or spec.traits.is_imported):
            yield f"{name} was not available, so its stored scores were kept and not re-derived."
    if unread_columns := scored.report["unread_columns"]:
        yield f"No scorer read {format_alternatives(unread_columns)}, so what the cases ask there is not checked."


def _iter_data_caveats(scored: Scored) -> Iterator[str]:
    if len(sample_counts := scored.tally["samples"].unique().sort()) > 1:
        yield (
            f"Cases have from {sample_counts[0]} to {sample_counts[-1]} samples. If answers were lost, "
            "`samples=` counts them as missing."
        )
    if absent_count := scored.manifest.get("imported", {}).get("absent"):
        yield (
            f"The imported file lacks {format_count(absent_count, 'document')} that the tool scored, "
            "which no metric counts."
        )
    if len(count_by_model := scored.report["models"]) > 1:
        models = (f"{name} ({format_count(count)})" for name, count in count_by_model.items())
        yield f"The answering model changed during the run: {format_alternatives(models, 'and')}."


def _iter_judge_caveats(scored: Scored) -> Iterator[str]:
    for spec in label_correction.get_judge_specs(scored):
        agreement = label_correction.compute_judge_agreement(spec, scored)
        if rejection_reason := agreement.get_rejection_reason():
            yield f"The judge {spec.name} is uncalibrated: {rejection_reason}."
        else:
            yield f"The judge {spec.name} is calibrated: {agreement.description}."
    if rate := label_correction.compute_corrected_pass_rate(scored):
        yield (
            f"Corrected by labels on {format_count(rate['labelled'], 'random case')}, the pass rate is "
            f"{percent(rate['rate'])} ({span(rate['low'], rate['high'])})."
        )


def describe_measurement_change(change: Comparison | None) -> list[str]:
    """Return a sentence on how updated built-in scorers changed the baseline's pass rate, if any were updated."""
    if change is None:
        return []
    metrics = change.figures
    return [
        "Built-in scorers were updated since the baseline was scored, so its outputs were rescored in memory. That "
        f"alone takes its pass rate from {percent(metrics['baseline_rate'])} to {percent(metrics['candidate_rate'])} "
        f"({format_count(metrics['regressed'])} regressed, {format_count(metrics['fixed'])} fixed), apart from the "
        "change above."
    ]


def list_comparison_caveats(comparison: Comparison, baseline_name: str, candidate_name: str) -> list[str]:
    """Return the caveats of the pairing, followed by those of each run."""
    baseline_caveats, candidate_caveats = list_run_caveats(comparison.baseline), list_run_caveats(comparison.candidate)
    return [
        *describe_measurement_change(comparison.measurement_change),
        *_iter_pairing_caveats(comparison),
        *(f"Both: {caveat}" for caveat in candidate_caveats if caveat in baseline_caveats),
        *(f"{baseline_name}: {caveat}" for caveat in baseline_caveats if caveat not in candidate_caveats),
        *(f"{candidate_name}: {caveat}" for caveat in candidate_caveats if caveat not in baseline_caveats),
    ]


def _iter_pairing_caveats(comparison: Comparison) -> Iterator[str]:
    if comparison.has_same_checks and (missing_count := int(comparison.scored_pairs["baseline_missing"].sum())):
        yield (
            f"The baseline lacks a complete answer in {format_count(missing_count, 'pair')}. Those are failures in "
            "its rate above, but the gate never counts a pass there as a gain."
        )
    if unscored_count := int(comparison.pairs["unscored"].sum()):
        yield f"Counted apart, since a check gave no verdict on one side: {format_count(unscored_count, 'pair')}."
    if flaky_count := int(comparison.pairs["flaky"].sum()):
        stable_flip_count = comparison.flips.filter(~pl.col("flaky")).height
        yield (
            f"Flaky, with samples that disagree: {format_count(flaky_count, 'case')}. "
            f"Flips beyond what samples explain: {format_count(stable_flip_count)}."
        )
    exclusions = comparison.left_out
    for key, reason in _EXCLUSION_REASONS.items():
        if ids := exclusions.get(key):
            yield f"Left out: {format_count(len(ids), 'case')} {reason} ({format_truncated_list(ids)})."
    if "samples" in exclusions:
        answers = format_count(exclusions["samples"], "answer")
        yield f"Left out, so that both runs have as many samples of each case: {answers}."
    if "columns" in exclusions:
        columns = format_truncated_list(exclusions["columns"])
        yield f"These columns differ between the runs, and no check reads them: {columns}."
