"""The view of a scorer audit: false passes, false fails, and the sensitivity of diagnostic scorers."""

from typing import Any

import polars as pl

from evaltools.errors import format_alternatives
from evaltools.tables import Row
from evaltools.text.figures import MISSING_VALUE_TEXT, format_count, format_number, percent, span
from evaltools.validation.audit import ALL_CHECKS_NAME, AuditResult
from evaltools.validation.perturbations import CORRECT_PERTURBATIONS, INCORRECT_PERTURBATIONS
from evaltools.views.blocks import Badge, Banner, Bullets, ChartBlock, Collapsible, Heading, Page, Table, Text
from evaltools.views.escaping import collapse_to_line

_PERTURBATION_DESCRIPTIONS = {
    "negated": "negated answers",
    "number_changed": "answers with a changed number",
    "entity_swapped": "answers with a swapped name",
    "empty": "empty answers",
    "cut_off": "answers that are cut off",
    "call_dropped": "answers with a call dropped",
    "argument_changed": "calls with a changed argument",
    "only_in_reasoning": "answers that are right only in their reasoning",
    "option_swapped": "answers with another option",
    "option_only_listed": "answers that list the right option and choose another",
    "option_rejected": "answers that reject the right option",
    "reasoning": "answers after a reasoning block",
    "markdown": "answers in Markdown",
    "options_listed": "answers after a list of the options",
    "unchanged": "the references themselves",
    "case": "answers in other letter case",
    "punctuation": "answers with other punctuation",
    "number_words": "answers with numbers respelled",
    "padding": "answers with a greeting",
    "json_layout": "answers with JSON laid out anew",
}
_ERROR_TITLES = {"false_pass": "Wrong answers that pass", "false_fail": "Right answers that fail"}


def render_audit(audit: AuditResult) -> Page:
    table = audit.table
    content_rates, format_rates = table.filter(pl.col("role") != "form"), table.filter(pl.col("role") == "form")
    return Page(
        _render_verdict(audit),
        Bullets([*_describe_false_fails(audit), *_describe_coverage(audit)]),
        ChartBlock(audit.chart, "False-pass and false-fail rates by kind of change") if content_rates.height else None,
        *(_render_error_section(audit, content_rates, error) for error in _ERROR_TITLES),
        _render_format_checks(format_rates) if format_rates.height else None,
        _render_diagnostics(audit.diagnostics),
        Text(
            "Each rate has its 95% interval. The answers are made by rule from the references, so the rates show "
            "what a check can miss, and not how often a real system errs in that way.",
            is_note=True,
        ),
    )


def _list_errors_by_rate(table: pl.DataFrame, scorer: str, error: str) -> list[Row]:
    error_rates = table.filter(pl.col("count") > 0, pl.col("change") != "any", scorer=scorer, error=error)
    return error_rates.sort("rate", "count", descending=True, maintain_order=True).to_dicts()


def _format_error_counts(rows: list[Row]) -> str:
    return format_alternatives(
        [
            f"{format_count(row['count'])} of {format_count(row['n'])} {_PERTURBATION_DESCRIPTIONS[row['change']]}"
            for row in rows[:3]
        ],
        "and",
    )


def _render_verdict(audit: AuditResult) -> Banner:
    """State which checks pass incorrect answers."""
    overall = audit.table.filter(scorer=ALL_CHECKS_NAME, error="false_pass", change="any")
    if overall.is_empty():
        message = (
            "No case has checks that its own reference passes. Add must_contain, or choose a check; lint says where."
        )
        return Banner("Nothing to audit", message, "unsure")
    if not (false_passes := _list_errors_by_rate(audit.table, ALL_CHECKS_NAME, "false_pass")):
        return Banner(
            "Holds", f"The checks stopped all {format_count(overall['n'][0], 'wrong answer')} made for them.", "good"
        )
    content_checks = set(audit.table.filter(role="content")["scorer"])
    passed_by = audit.variants.filter("passed", right=False)["passed_by"]
    checks_by_variant = [content_checks.intersection(checks) for checks in passed_by.to_list()]
    check_names = sorted(set().union(*checks_by_variant))
    if not all(checks_by_variant):
        check_names.append("cases with checks of form alone")
    subject = format_alternatives(check_names, "and")
    return Banner(
        "Leaks",
        f"{subject} would let a wrong answer ship: the suite passed {_format_error_counts(false_passes)}.",
        "bad",
    )


def _describe_false_fails(audit: AuditResult) -> list[str]:
    if not (false_fails := _list_errors_by_rate(audit.table, ALL_CHECKS_NAME, "false_fail")):
        return (
            ["No right answer failed."] if audit.table.filter(scorer=ALL_CHECKS_NAME, error="false_fail").height else []
        )
    names = audit.variants.filter("right", ~pl.col("passed"))["failed_by"].explode().unique().sort()
    return [
        f"{format_alternatives(names, 'and')} would stop a right answer: "
        f"the suite failed {_format_error_counts(false_fails)}."
    ]


def _describe_coverage(audit: AuditResult) -> list[str]:
    perturbed_count, audited_count = audit.variants["id"].n_unique(), audit.report["audited"]
    exclusions = [
        (audit.case_count - perturbed_count, "with no reference, or that expect no answer"),
        (perturbed_count - audited_count, "with no check that can score the reference"),
    ]
    lines = [f"Left out: {format_count(count, 'case')} {reason}." for count, reason in exclusions if count]
    if audit.unaudited_scorers:
        lines.append(f"Not audited: {format_alternatives(audit.unaudited_scorers, 'and')}.")
    return lines


def _format_perturbation(change: str) -> str:
    return change.replace("_", " ")


def _render_error_section(audit: AuditResult, table: pl.DataFrame, error: str) -> Page | None:
    if table.filter(error=error).is_empty():
        return None
    misclassified_variants = audit.variants.filter(pl.col("passed") != pl.col("right"), right=error == "false_fail")
    examples = [
        [
            row["id"],
            _format_perturbation(row["change"]),
            collapse_to_line(row["output"] or row["tool_calls"].strip("[]"), 160) or "(empty)",
        ]
        for row in misclassified_variants.group_by("change", maintain_order=True).head(3).to_dicts()
    ]
    return Page(
        Heading(_ERROR_TITLES[error], 3),
        _render_rate_table(table.filter(error=error)),
        Collapsible("Examples", Page(Table(["Case", "Change", "Perturbed answer"], examples))) if examples else None,
    )


def _build_rate_cell(row: Row | None) -> str | Badge:
    if row is None:
        return MISSING_VALUE_TEXT
    text = f"{percent(row['rate'])} of {format_count(row['n'])} ({span(row['low'], row['high'])})"
    return Badge(text, "bad") if row["count"] and row["role"] == "suite" else text


def _render_rate_table(table: pl.DataFrame) -> Table:
    """Render a table with a row for each perturbation and a column for each check."""
    scorers, changes = (table[name].unique(maintain_order=True).to_list() for name in ("scorer", "change"))
    row_by_key = {(row["scorer"], row["change"]): row for row in table.to_dicts()}
    rows = [
        [_format_perturbation(change), *(_build_rate_cell(row_by_key.get((scorer, change))) for scorer in scorers)]
        for change in changes
    ]
    return Table(["Change", *scorers], rows)


def _render_format_checks(table: pl.DataFrame) -> Collapsible:
    row_by_key = {(row["scorer"], row["error"], row["change"]): row for row in table.to_dicts()}
    columns = [("false_pass", "any"), ("false_fail", "any"), ("false_fail", "unchanged")]
    rows = [
        [scorer, *(_build_rate_cell(row_by_key.get((scorer, *column))) for column in columns)]
        for scorer in table["scorer"].unique(maintain_order=True)
    ]
    note = Text("These make no claim that an answer is right, so passing a wrong one is not an error.", is_note=True)
    return Collapsible(
        "Checks of form", Page(note, Table(["Check", *_ERROR_TITLES.values(), "References that fail"], rows))
    )


def _render_diagnostics(diagnostics: pl.DataFrame) -> Page | None:
    if diagnostics.is_empty():
        return None
    scorers = diagnostics["scorer"].unique(maintain_order=True).to_list()
    text_by_key = {
        (row["scorer"], row["change"]): f"{format_number(row['unchanged'])} → {format_number(row['mean'])}"
        for row in diagnostics.to_dicts()
    }
    rows = [
        [
            _format_perturbation(change),
            "right" if change in CORRECT_PERTURBATIONS else "wrong",
            *(text_by_key.get((scorer, change), MISSING_VALUE_TEXT) for scorer in scorers),
        ]
        for change in (*INCORRECT_PERTURBATIONS, *CORRECT_PERTURBATIONS)
        if change in diagnostics["change"]
    ]
    return Page(
        Heading("How the diagnostics move", 3),
        Text(
            "The mean on the references, and then on the changed answers. A threshold can work only where wrong "
            "answers fall further than right ones. `.diagnostics` has each n and interval.",
            is_note=True,
        ),
        Table(["Change", "Answer", *scorers], rows),
    )


def build_audit_chart(audit: AuditResult) -> Any:
    from evaltools.views import charts

    table = audit.table.filter(pl.col("role") != "form", pl.col("change") != "any")
    error_suffix = pl.col("error").replace_strict({"false_pass": ", yet passed", "false_fail": ", yet failed"})
    label = pl.col("change").str.replace("_", " ") + error_suffix
    rates = table.select("low", "high", label=label, series="scorer", value="rate")
    series = rates["series"].unique(maintain_order=True).to_list()
    return charts.build_interval_chart(rates, "Proportion of perturbed answers misclassified", series)
