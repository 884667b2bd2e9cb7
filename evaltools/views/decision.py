"""Views of a release decision (page, pull request summary and JUnit XML) and of an attribution."""

from __future__ import annotations

from xml.etree import ElementTree

from evaltools.comparison.attribution import Attribution
from evaltools.comparison.comparison import Comparison
from evaltools.errors import InputError
from evaltools.gating.decision import Decision, gate
from evaltools.gating.policy import Policy
from evaltools.text.figures import format_count
from evaltools.views import comparison as comparison_views
from evaltools.views import verdict_summary
from evaltools.views.blocks import Badge, Banner, Bullets, Collapsible, Heading, Page, Table, Text, Tone
from evaltools.views.escaping import collapse_to_line, format_sentence
from evaltools.views.sequential import render_usage
from evaltools.views.verdict_summary import Summary

__all__ = ["verdict"]

_TONE_BY_VERDICT: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}


def _render_findings_table(decision: Decision) -> Table:
    rows: list[list[str | Badge]] = [
        [finding.rule, Badge(finding.verdict, _TONE_BY_VERDICT[finding.verdict]), finding.reason]
        for finding in decision.findings
    ]
    return Table(["Rule", "Verdict", "Finding"], rows)


def render_decision(decision: Decision) -> Page:
    """Render the verdict and its reasons, both pass rates, the change and the flip table."""
    first_reason, *other_reasons = decision.reasons
    return Page(
        Banner(decision.verdict, first_reason, _TONE_BY_VERDICT[decision.verdict]),
        Bullets(other_reasons) if decision.verdict != "pass" else None,
        render_usage(decision),
        comparison_views.figures(decision.comparison),
        Collapsible("Every rule of the gate", Page(_render_findings_table(decision))),
    )


def verdict(comparison: Comparison, policy: Policy | None = None) -> Page:
    """Render whether the candidate can ship, why, the next step, the effect on CI and the worst slice.

    The wording assumes no knowledge of statistics. If the gate rejects its input, the reason is displayed instead.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    policy : Policy or mapping, optional
        The release criteria, as for `gate`.

    Returns
    -------
    Page
    """
    try:
        decision = gate(comparison, policy)
    except InputError as error:
        return Page(
            Banner("No verdict", format_sentence(str(error)), "unsure"),
            Summary([verdict_summary.describe_ci_effect(None)]),
            comparison_views.figures(comparison),
        )
    return Page(
        Banner(decision.verdict, verdict_summary.format_headline(decision), _TONE_BY_VERDICT[decision.verdict]),
        verdict_summary.render_summary(decision),
        comparison_views.figures(comparison),
        render_usage(decision),
        Text(verdict_summary.explain_figures(decision), is_note=True),
        Collapsible("Every rule of the gate", Page(_render_findings_table(decision))),
    )


def render_pull_request_summary(decision: Decision) -> str:
    comparison = decision.comparison
    has_several_capabilities = len(comparison.report["capabilities"]) > 1
    slices = comparison_views.slice_table(comparison) if has_several_capabilities else None
    return Page(render_decision(decision), slices, comparison_views.flips(comparison, most=10)).to_markdown() + "\n"


def render_junit_xml(decision: Decision, strict: bool) -> str:
    tag_by_verdict = {"fail": "failure", "inconclusive": "failure" if strict else "skipped"}
    suite = ElementTree.Element("testsuite", name="evaltools gate", tests=str(len(decision.findings)), errors="0")
    for finding in decision.findings:
        test_case = ElementTree.SubElement(
            suite, "testcase", classname="evaltools.gate", name=collapse_to_line(finding.rule)
        )
        if finding.verdict in tag_by_verdict:
            ElementTree.SubElement(test_case, tag_by_verdict[finding.verdict], message=collapse_to_line(finding.reason))
        ElementTree.SubElement(test_case, "system-out").text = collapse_to_line(finding.reason)
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _render_measurement_change(attribution: Attribution) -> Page:
    """Render the effect of rescoring alone on the baseline's verdicts."""
    if not attribution.changes:
        return Page(Heading("The measurement did not change"), Text("Both runs had the same labels and checks."))
    names, metrics = ("Old scoring", "New scoring"), attribution.report["measurement"]
    # The description of a changed column starts with the column's name, which keeps its letter case.
    bullets = [
        format_sentence(text) if difference.column is None else f"{text}."
        for difference, text in zip(attribution.differences, attribution.changes, strict=True)
    ]
    bullets += [
        f"{format_count(metrics[key], 'case')} {description}."
        for key, description in (("newly_checked", "gained a check"), ("no_longer_checked", "lost every check"))
        if metrics[key]
    ]
    return Page(
        Heading("The measurement changed"),
        Text("The baseline's own outputs, scored the old way and the new. None of this is caused by the system."),
        Bullets(bullets),
        comparison_views.figures(attribution.measurement, names),
        *(comparison_views.flips(attribution.measurement, change, 10, names) for change in ("regressed", "fixed")),
    )


def render_attribution(attribution: Attribution) -> Page:
    system_page = Page(
        Heading("The system changed"),
        Text("Baseline and candidate, both scored the new way."),
        comparison_views.overview(attribution.system),
    )
    return Page(system_page, _render_measurement_change(attribution))
