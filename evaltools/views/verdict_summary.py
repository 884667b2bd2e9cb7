"""The first screen of a report: the gate's decision in words that need no knowledge of statistics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
from markupsafe import Markup

from evaltools.analysis.slice_discovery import discover
from evaltools.comparison.comparison import Comparison
from evaltools.comparison.paired_metrics import compute_paired_metrics
from evaltools.comparison.slice_search import screen_regressed_slices
from evaltools.gating.decision import Decision
from evaltools.gating.paired_changes import compute_outcome_changes
from evaltools.gating.policy import GateFinding
from evaltools.text.figures import format_change_magnitude, format_count, percent
from evaltools.views.blocks import Bullets, Page
from evaltools.views.case_filters import CaseSource, format_case_filter
from evaltools.views.templating import render_macro
from evaltools.views.verdict_causes import Cause, describe_cause, format_flip_counts, get_tested_comparison, split_rule

MAX_EXPLAINED_CAUSES = 3
_TOLERANCE = 1e-9
_ANSWER_BY_VERDICT = {"pass": "Ready to ship.", "fail": "Do not ship.", "inconclusive": "Not yet shown safe to ship."}
_CI_EFFECT_BY_VERDICT = {
    "pass": "CI passes: `evaltools gate` exits with 0.",
    "fail": "CI fails: `evaltools gate` exits with 1.",
    "inconclusive": "CI lets this through: `evaltools gate` exits with 0. With `--strict` it exits with 3 and fails.",
    None: "CI fails until this is corrected: `evaltools gate` exits with 2.",
}


class SummaryItem(NamedTuple):
    """A labeled paragraph, optionally followed by a link that applies `case_filter` to the case list."""

    label: str
    text: str
    case_filter: str = ""
    link_text: str = "Show these cases"
    has_code_spans: bool = False


@dataclass(frozen=True)
class Summary:
    items: Sequence[SummaryItem]

    def to_html(self) -> Markup:
        return render_macro("blocks.summary", self.items)

    def _to_bullets(self) -> Bullets:
        return Bullets([f"{item.label}: {item.text}" for item in self.items])

    def to_text(self) -> str:
        return self._to_bullets().to_text()

    def to_markdown(self) -> str:
        return self._to_bullets().to_markdown()


def _list_deciding_findings(decision: Decision) -> list[GateFinding]:
    """Return the findings behind the verdict. Too few cases comes last, since the other causes are more specific."""
    findings = [finding for finding in decision.findings if finding.verdict == decision.verdict]
    if decision.verdict == "pass":
        return findings[:1]
    return sorted(findings, key=lambda finding: (finding.rule, finding.verdict) == ("overall", "inconclusive"))


def format_headline(decision: Decision) -> str:
    """Return whether the candidate can ship, and the main cause."""
    cause = describe_cause(decision, _list_deciding_findings(decision)[0])
    return f"{_ANSWER_BY_VERDICT[decision.verdict]} {cause.headline}"


def describe_ci_effect(verdict: str | None) -> SummaryItem:
    """Return the exit code of `evaltools gate` for `verdict`, which is None if the gate rejects its input."""
    return SummaryItem("In CI", _CI_EFFECT_BY_VERDICT[verdict], has_code_spans=True)


def render_summary(decision: Decision) -> Page:
    """Render the causes of the verdict, the next step, the effect on CI and the worst slice."""
    causes = list(dict.fromkeys(describe_cause(decision, finding) for finding in _list_deciding_findings(decision)))
    first_cause, *other_causes = causes[:MAX_EXPLAINED_CAUSES]
    items = [
        SummaryItem("Why", first_cause.explanation),
        SummaryItem(
            "Next step", first_cause.next_step, first_cause.case_filter, first_cause.link_text, has_code_spans=True
        ),
        *(_build_further_item(cause, first_cause) for cause in other_causes),
    ]
    if (omitted_count := len(causes) - MAX_EXPLAINED_CAUSES) > 0:
        items.append(
            SummaryItem("Also", f'{format_count(omitted_count, "more finding")} under "Every rule of the gate".')
        )
    tested = get_tested_comparison(decision)
    members = _find_discovered_members(decision, tested)
    items += [describe_ci_effect(decision.verdict), _describe_worst_slice(decision, tested, members)]
    cases = decision.comparison.candidate.cases
    columns = ["expected_behavior"] if "expected_behavior" in cases.columns else []
    return Page(Summary(items), CaseSource(decision.comparison, columns, members))


def _build_further_item(cause: Cause, first_cause: Cause) -> SummaryItem:
    next_step = "" if cause.next_step == first_cause.next_step else cause.next_step.replace("`", "")
    parts = [cause.headline, cause.explanation if cause.is_explanation_required else "", next_step]
    return SummaryItem("Also", " ".join(filter(None, parts)), cause.case_filter, cause.link_text)


def _find_discovered_members(decision: Decision, tested: Comparison) -> dict[str, list[str]]:
    """Return the case ids of the discovered slices that the gate names or, for a single capability, of the first."""
    if names := [subject for kind, subject in map(split_rule, decision.findings) if kind == "discovered slice"]:
        screened = screen_regressed_slices(tested.candidate.cases, compute_outcome_changes(tested))
        return {name: screened[name].ids.to_list() for name in names}
    if tested.pairs["capability"].n_unique() == 1 and tested.figures["regressed"]:
        return dict(list(discover(tested).members.items())[:1])
    return {}


def _describe_worst_slice(decision: Decision, tested: Comparison, members: Mapping[str, list[str]]) -> SummaryItem:
    """Describe the largest drop among the slices that the gate names or, if it names none, among the capabilities."""
    changes = dict(compute_outcome_changes(tested).group_by("capability").agg(pl.mean("change")).rows())
    findings = [(*split_rule(finding), finding.verdict) for finding in decision.findings]
    flagged = [(name, verdict) for kind, name, verdict in findings if kind in ("slice", "coverage") and name in changes]
    failed_names = [name for name, verdict in flagged if verdict == "fail"]
    if members and not failed_names:
        name, ids = next(iter(members.items()))
        pairs, case_filter = tested.pairs.filter(pl.col("id").is_in(ids)), format_case_filter(slice=name)
    elif len(changes) < 2:
        text = "None stands out. To see where it changed, divide the cases with a capability column."
        return SummaryItem("Worst slice", text)
    elif flagged or min(changes.values()) < -_TOLERANCE:
        name = min(failed_names or dict(flagged) or changes, key=lambda name: (changes[name], name))
        pairs, case_filter = tested.pairs.filter(capability=name), format_case_filter(capability=name)
    else:
        return SummaryItem("Worst slice", "None: no capability's pass rate fell.")
    metrics = compute_paired_metrics(pairs.filter(~pl.col("unscored")))
    rates = (
        f", from {percent(metrics['baseline_rate'])} to {percent(metrics['candidate_rate'])}" if metrics["n"] else ""
    )
    if failed_names or members:
        assessment = "That is more than chance."
    elif flagged or decision.verdict == "fail" or (metrics["p_value"] or 0) <= 0.05:
        assessment = "That alone does not prove a drop."
    else:
        assessment = "Chance could explain that."
    return SummaryItem("Worst slice", f"{name}{rates}: {format_flip_counts(pairs)}. {assessment}", case_filter)


def explain_figures(decision: Decision) -> str:
    """Define the terms beside the metrics, and say why the gate's bound differs from the interval's lower end."""
    text = (
        "A point is one case in 100. A 95% interval is the range in which the true figure probably lies, since other "
        "cases would give a slightly different one. The smaller p is, the less chance explains the change."
    )
    if decision.verdict == "fail" or decision.test_result.bound >= 0:
        return text
    return (
        f"{text} The gate's worst case, a drop of {format_change_magnitude(decision.test_result.bound)}, can differ "
        f"from the lower end of that interval, which allows for error in both directions. The gate allows only "
        f"for drops{_describe_bound_assumptions(decision.comparison)}."
    )


def _describe_bound_assumptions(comparison: Comparison) -> str:
    report, assumptions = comparison.report, []
    if report["baseline_missing"]:
        assumptions.append("gives no credit for a pass where the baseline has no complete answer")
    if report["unscored"]:
        assumptions.append(f"counts the {format_count(report['unscored'], 'case')} without a verdict as worse")
    return f". It also {' and '.join(assumptions)}" if assumptions else ""
