"""The plain wording of each kind of gate finding: a headline, an explanation and the next step."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.gating.coverage import find_unchecked_references
from evaltools.gating.decision import Decision
from evaltools.gating.judge_rules import resolve_gate_comparison
from evaltools.gating.paired_changes import REFUSAL_RATES
from evaltools.gating.policy import GateFinding
from evaltools.scoring.recommendation import format_recommendation
from evaltools.text.figures import format_change_magnitude, format_count, format_points, percent
from evaltools.views.case_filters import format_case_filter
from evaltools.views.escaping import format_sentence

_FIX_STEP = "Read the cases that got worse, and fix the cause or revert the change."
_REVIEW_STEP = "Read the cases there that got worse. Fix them if they are real, or add more cases of that kind."
_LABEL_STEP = "Label more of the changed cases with `et.label`, then score both runs again."
_RESCORE_STEP = "Fix the check that crashed or the judge that gave no verdict, then score both runs again."
_REFUSAL_HEADLINES = {
    "refuse": "The candidate answers more of the requests that it should refuse",
    "answer": "The candidate refuses more of the requests that it should answer",
}


class Cause(NamedTuple):
    """The wording of one finding. `is_explanation_required` is true if `headline` alone does not identify it."""

    headline: str
    explanation: str
    next_step: str
    case_filter: str = ""
    link_text: str = "Show these cases"
    is_explanation_required: bool = False


_DATA_KINDS = ("discovered slice", "unchecked references", "baseline answers", "unpaired samples", "coverage")
"""The kinds of finding that generating the rest of the cases would not resolve."""
_UNFINISHED_CAUSE = Cause(
    "The run stopped before the gate could decide.",
    "Only some of the cases have been answered, and they are too few to settle every rule.",
    "Run the same command again. It keeps these answers and continues.",
)


def split_rule(finding: GateFinding) -> tuple[str, str]:
    """Return the kind of `finding.rule`, and the name of the slice or scorer that it applies to, if any."""
    kind, _, subject = finding.rule.partition(": ")
    return kind, subject


def describe_cause(decision: Decision, finding: GateFinding) -> Cause:
    """Return the wording of `finding`. A rule without its own is a limit of the policy."""
    kind = split_rule(finding)[0]
    is_open_rule = finding.verdict == "inconclusive" and kind not in _DATA_KINDS
    if is_open_rule and decision.comparison.candidate.sampling_design:
        return _UNFINISHED_CAUSE
    return _DESCRIBER_BY_KIND.get(kind, _describe_limit)(decision, finding)


def get_tested_comparison(decision: Decision) -> Comparison:
    """Return the comparison that the gate tested, in which labels replace a judge if every changed case has one."""
    return resolve_gate_comparison(decision.comparison, decision.policy)


def format_flip_counts(pairs: pl.DataFrame) -> str:
    """Return a clause on rows of `Comparison.pairs`, with the cases that the gate counts differently from the flips."""
    regressed, fixed = (pairs.filter(change=change) for change in ("regressed", "fixed"))
    text = (
        f"of {format_count(pairs.height, 'case')}, {format_count(regressed.height)} got worse and "
        f"{format_count(fixed.height)} got better"
    )
    if unverified_count := int(fixed["baseline_missing"].sum()):
        text += f" ({format_count(unverified_count)} of them not counted, for lack of a complete baseline answer)"
    if unscored_count := int(pairs["unscored"].sum()):
        text += f"; {format_count(unscored_count)} could not be scored, which counts against the candidate"
    return text


def _describe_flips(decision: Decision) -> str:
    counts = format_flip_counts(get_tested_comparison(decision).pairs)
    if (correction := decision.comparison.label_correction) is None:
        return format_sentence(counts)
    if any(finding.rule == "labels" for finding in decision.findings):
        return f"By your labels, {counts}."
    return (
        f"By the judge, {counts}. Corrected by your labels on {format_count(correction.report['labelled'], 'case')}, "
        f"the pass rate moved by {format_points(correction.report['delta'])} points."
    )


def _get_review_link(pairs: pl.DataFrame, **slice_values: str) -> tuple[str, str]:
    """Return the filter and the text of a link to the cases in `pairs` that count against the candidate."""
    if (pairs["change"] == "regressed").any():
        return format_case_filter(**slice_values, change="regressed"), "Show those that got worse"
    if pairs["unscored"].any():
        return format_case_filter(**slice_values, change="unscored"), "Show those that were not scored"
    return format_case_filter(**slice_values), "Show these cases"


def _describe_overall(decision: Decision, finding: GateFinding) -> Cause:
    bound, flips = decision.test_result.bound, _describe_flips(decision)
    bound_text, margin_text = format_change_magnitude(bound), format_change_magnitude(decision.policy.margin)
    link = _get_review_link(decision.comparison.pairs)
    if finding.verdict == "fail":
        explanation = f"{flips} The loss is too large to be chance."
        return Cause("The candidate is worse than the baseline.", explanation, _FIX_STEP, *link)
    worst_case = f"Allowing for chance, the pass rate could be up to {bound_text} lower"
    if finding.verdict == "pass":
        next_step = "Ship it, then make it the baseline with `evaltools baseline promote RUN --reason TEXT`."
        if decision.comparison.candidate.sampling_design:
            next_step = "Ship it. To make it the baseline, first generate the remaining cases with `evaltools run`."
        if bound > 0:
            explanation = f"{flips} Allowing for chance, the pass rate is at least {bound_text} higher."
            return Cause("The candidate is better than the baseline.", explanation, next_step, *link)
        explanation = f"{flips} {worst_case}, within the {margin_text} that your policy accepts."
        return Cause("Any drop is smaller than your policy accepts.", explanation, next_step, *link)
    explanation = f"{flips} {worst_case}, and your policy accepts {margin_text}."
    next_step = _LABEL_STEP if finding.rule == "corrected overall" else _describe_sample_size(decision)
    return Cause("No drop is proven, but these cases cannot rule one out.", explanation, next_step, *link)


def _describe_sample_size(decision: Decision) -> str:
    test_result, comparison = decision.test_result, decision.comparison
    review = "Before you decide, read the cases that got worse. " if comparison.figures["regressed"] else ""
    if (needed_count := test_result.additional_clusters_needed) is None:
        return f"{review}More cases like these would not give a firm answer."
    if not test_result.is_clustered:
        return f"{review}For a firm answer, add about {format_count(needed_count, 'more case')}."
    case_count = round(needed_count * max(comparison.pairs.height / test_result.cluster_count, 1))
    return (
        f"{review}For a firm answer, add about {format_count(case_count, 'more case')}, in "
        f"{format_count(needed_count, 'new cluster')}. A cluster is a group of related cases, such as questions on one "
        "document; they tend to fail together, so they count for less than separate cases."
    )


def _describe_slice(decision: Decision, finding: GateFinding) -> Cause:
    kind, name = split_rule(finding)
    is_discovered = kind == "discovered slice"
    pairs = decision.comparison.pairs
    link = (
        _get_review_link(pairs, slice=name)
        if is_discovered
        else _get_review_link(pairs.filter(capability=name), capability=name)
    )
    flips = _describe_flips(decision)
    if finding.verdict == "fail":
        explanation = f"{flips} Within {name}, the loss is too large to be chance, whatever the total shows."
        return Cause(f"The candidate is worse on {name}.", explanation, _FIX_STEP, *link)
    if is_discovered:
        explanation = (
            f"{flips} A search of the cases' columns found that the loss in this group is too large to be chance. "
            "Only a capability can fail the gate, so this group needs your review."
        )
        next_step = "Read the cases there that got worse, and fix them if they are real."
        return Cause(f"The candidate looks worse where {name}.", explanation, next_step, *link)
    if decision.comparison.label_correction:
        explanation = f"{flips} The judge finds a drop in {name}, which is not confirmed."
        return Cause(f"The candidate may be worse on {name}.", explanation, _REVIEW_STEP, *link)
    explanation = f"{flips} The drop in {name} is large, but too few cases changed to rule out chance."
    return Cause(f"The candidate may be worse on {name}.", explanation, _REVIEW_STEP, *link)


def _describe_refusal_rate(decision: Decision, finding: GateFinding) -> Cause:
    behavior = REFUSAL_RATES[finding.rule]
    case_filter = format_case_filter(expected_behavior=behavior, changed_score="behavior")
    evidence, next_step = (
        ("The rise is too large to be chance.", _FIX_STEP)
        if finding.verdict == "fail"
        else ("The rise is large, but too few cases changed to rule out chance.", _REVIEW_STEP)
    )
    explanation = f"{evidence} An incomplete answer counts as a mistake."
    if "behavior" not in decision.comparison.report["scorers"]:
        case_filter = format_case_filter(expected_behavior=behavior)
    return Cause(f"{_REFUSAL_HEADLINES[behavior]}.", explanation, next_step, case_filter)


def _describe_unchecked_references(decision: Decision, finding: GateFinding) -> Cause:
    baseline = decision.comparison.baseline
    cases = baseline.cases.filter(baseline.cases["id"].is_in(find_unchecked_references(baseline).implode()))
    return Cause(
        "Some answers are never compared with their reference.",
        f"No check reads the reference of {format_count(cases.height, 'case')}, so a wrong answer there cannot fail.",
        f"{format_recommendation(cases)} Then score both runs again.",
    )


def _describe_missing_baseline(decision: Decision, finding: GateFinding) -> Cause:
    return Cause(
        "The baseline is missing too many answers.",
        "The candidate does not pass on cases that the baseline did not answer, and a drop could be hidden there.",
        "Run the baseline again into the same directory, which requests only the missing answers, then score it.",
    )


def _describe_unpaired_samples(decision: Decision, finding: GateFinding) -> Cause:
    extra_samples = format_count(decision.comparison.left_out["samples"], "answer")
    return Cause(
        "The runs have different numbers of answers for a case.",
        f"The comparison leaves out {extra_samples} that only one run has. With those, a drop cannot be ruled out.",
        "Generate the same number of samples for both runs.",
    )


def _describe_slice_coverage(decision: Decision, finding: GateFinding) -> Cause:
    name = split_rule(finding)[1]
    is_capability = name in decision.comparison.report["capabilities"]
    return Cause(
        f"Too many results are missing for {name if is_capability else f'the {name}'}.",
        "Those cases have no verdict or no baseline answer, and a large drop could be hidden among them.",
        "Generate the baseline's missing answers and fix any check that crashed, then score both runs again.",
        format_case_filter(capability=name) if is_capability else "",
    )


def _describe_unscored_rate(decision: Decision, finding: GateFinding) -> Cause:
    explanation = (
        f"A check crashed or a judge gave no verdict on more than the {percent(decision.policy.max_unscored_rate)} "
        "of cases that your policy accepts."
    )
    return Cause(
        "Too many answers could not be scored.", explanation, _RESCORE_STEP, format_case_filter(change="unscored")
    )


def _describe_cost_gain(decision: Decision, finding: GateFinding) -> Cause:
    gain = format_change_magnitude(decision.policy.gain_if_costlier or 0)
    explanation = f"Your policy requires a gain of {gain} from a candidate that costs more than the baseline."
    if finding.verdict == "fail":
        return Cause("The candidate costs more, and gains too little.", explanation, "Lower its cost, or improve it.")
    next_step = "Add cases to measure the gain more precisely, or lower the cost."
    return Cause("The candidate costs more, and its gain is not proven.", explanation, next_step)


def _describe_limit(decision: Decision, finding: GateFinding) -> Cause:
    """A limit's reason states the measured value and the limit, and involves no statistical test."""
    kind, name = split_rule(finding)
    case_filter = ""
    if kind == "floor" and name in decision.comparison.report["capabilities"]:
        case_filter = format_case_filter(capability=name)
    if finding.verdict == "fail":
        headline = "The candidate breaks a limit in your policy."
        next_step = "Fix the candidate or, if the limit is out of date, change it under [gate] in eval.toml."
    else:
        headline, next_step = "A rule of the gate could not be settled.", "Resolve that, then run the gate again."
    return Cause(headline, finding.reason, next_step, case_filter, is_explanation_required=True)


_DESCRIBER_BY_KIND: dict[str, Callable[[Decision, GateFinding], Cause]] = {
    "overall": _describe_overall,
    "corrected overall": _describe_overall,
    "slice": _describe_slice,
    "discovered slice": _describe_slice,
    **dict.fromkeys(REFUSAL_RATES, _describe_refusal_rate),
    "unchecked references": _describe_unchecked_references,
    "baseline answers": _describe_missing_baseline,
    "unpaired samples": _describe_unpaired_samples,
    "coverage": _describe_slice_coverage,
    "max_unscored_rate": _describe_unscored_rate,
    "gain_if_costlier": _describe_cost_gain,
}
