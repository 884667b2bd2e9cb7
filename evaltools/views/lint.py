"""The view of lint findings, grouped by level and code."""

import polars as pl

from evaltools.text.figures import format_count
from evaltools.validation.lint import LintResult
from evaltools.views.blocks import Banner, Bullets, Collapsible, Heading, Page, Text

MAX_VISIBLE_FINDINGS = 10
MAX_COLLAPSED_FINDINGS = 200


def render_lint(lint: LintResult) -> Page:
    cases = format_count(lint.case_count, "case")
    if lint.findings.is_empty():
        return Page(Banner("Clean", f"No problem found in {cases}.", "good"))
    errors, warnings = format_count(lint.report["errors"], "error"), format_count(lint.report["warnings"], "warning")
    summary = f"{errors} and {warnings} in {cases}."
    groups = lint.findings.group_by("level", "code", maintain_order=True)
    return Page(
        Banner("Usable", summary, "unsure") if lint.ok else Banner("Faulty", summary, "bad"),
        *(_render_findings(findings, str(level), str(code)) for (level, code), findings in groups),
    )


def _render_findings(findings: pl.DataFrame, level: str, code: str) -> Page:
    rows = findings.select("id", "place", "message").head(MAX_VISIBLE_FINDINGS + MAX_COLLAPSED_FINDINGS).rows()
    lines = [
        message if case_id is None else f"{location}, case {case_id}: {message}" for case_id, location, message in rows
    ]
    visible_lines, collapsed_lines = lines[:MAX_VISIBLE_FINDINGS], lines[MAX_VISIBLE_FINDINGS:]
    overflow = Page(
        Text(f"{format_count(findings.height - len(visible_lines))} more are in `.findings`, or printed by `--json`."),
        Collapsible(f"The next {format_count(len(collapsed_lines))}", Page(Bullets(collapsed_lines))),
    )
    heading = Heading(f"{code}: {format_count(findings.height, level)}", 3)
    return Page(heading, Bullets(visible_lines), overflow if collapsed_lines else None)
