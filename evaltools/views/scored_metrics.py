"""Views of one run's metrics: by scorer, by behavior, over repeated samples, and operational."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evaltools.scoring.agent_metrics import AGENT_METRIC_NAMES
from evaltools.scoring.scored import Scored
from evaltools.text.figures import MISSING_VALUE_TEXT, format_count, format_number, percent, span
from evaltools.views.blocks import Badge, Cell, Heading, Page, Table, Text, Tiles
from evaltools.views.breakdowns import render_breakdowns
from evaltools.views.case_filters import (
    DETECTED_BEHAVIOR_FILTER,
    EXPECTED_BEHAVIOR_FILTER,
    CaseSource,
    format_case_filter,
)
from evaltools.views.metric_tables import (
    OPERATION_LABELS,
    build_rate_cells,
    format_rate_detail,
    get_sample_metrics,
)

_SAMPLE_METRIC_NOTES = {
    "pass_at_k": "pass@k is the probability that at least one of k samples of a case passes, and pass^k that all do.",
    "runs": "An answer runs if it reaches a verdict with no error.",
    "diversity": "Diversity is the probability that two samples of a case differ in more than layout and comments.",
}


def render_scorer_table(scored: Scored) -> Page:
    entries = [entry | {"name": name} for name, entry in scored.report["scorers"].items()]
    entries.sort(key=lambda entry: (entry["kind"], -(entry["failed"] or 0)))
    extra_metrics: dict[str, Any] = {
        "corpus": ("pooled", format_number),
        "parse_rate": ("parse rate", percent),
        "unextracted": ("no answer found in", lambda estimate: percent(estimate["rate"])),
    }
    rows = [
        [
            entry["name"],
            entry["kind"],
            format_count(entry["n"]),
            MISSING_VALUE_TEXT if entry["failed"] is None else format_count(entry["failed"]),
            format_number(entry["mean"]),
            span(entry["low"], entry["high"], "number"),
            ", ".join(
                f"{label} {format_value(entry[key])}"
                for key, (label, format_value) in extra_metrics.items()
                if key in entry and (key != "unextracted" or entry[key]["count"])
            ),
        ]
        for entry in entries
    ]
    case_filters = [
        format_case_filter(**{"scorer" if entry["failed"] is None else "check": entry["name"]}) for entry in entries
    ]
    header = ["Scorer", "Kind", "n", "Failed", "Mean", "95% interval", ""]
    return Page(Table(header, rows, case_filters), CaseSource(scored))


def scorers(scored: Scored) -> Page:
    """Render failure counts by scorer, by cause and by behavior.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
    """
    cause_summary = None
    if causes := scored.report["causes"]:
        cause_summary = Text(
            f"Of the failed answers with expected sources, {format_count(causes['retrieval'])} are attributed to "
            f"retrieval (a source never arrived) and {format_count(causes['generation'])} to generation (all did)."
        )
    refusal_metrics = _render_refusal_metrics(scored.report["refusal"])
    return Page(
        Heading("Failures by scorer"),
        render_scorer_table(scored),
        render_breakdowns(scored.report),
        cause_summary,
        refusal_metrics,
        samples(scored),
    )


def samples(scored: Scored) -> Page:
    """Render pass@k, and the proportions of executed answers that compile, run, differ and copy the reference.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
        Empty if the run has none of these metrics.
    """
    report = scored.report
    if not (metrics := get_sample_metrics(report)):
        return Page()
    rows = [
        [label, format_count(entry["n"]), *build_rate_cells(entry["rate"], entry["low"], entry["high"])]
        for label, entry in metrics.items()
    ]
    metric_keys = {key for entry in report["scorers"].values() for key in entry}
    if report["pass_at_k"]:
        metric_keys.add("pass_at_k")
    note = " ".join(text for key, text in _SAMPLE_METRIC_NOTES.items() if key in metric_keys)
    return Page(Heading("Samples", 3), Table(["", "Cases", "Rate", "95% interval", ""], rows), Text(note, is_note=True))


def _render_refusal_metrics(refusal: Mapping[str, Any] | None) -> Page | None:
    if refusal is None:
        return None
    title_by_key = {"missed": "Missed refusals", "false_refusal": "False refusals", "accuracy": "Right behaviour"}
    tiles = [
        (
            label,
            percent(rate["rate"]),
            format_rate_detail(rate, "count")
            + (f"; {format_count(rate['unanswered'])} unanswered" if rate["unanswered"] else ""),
        )
        for key, label in title_by_key.items()
        if (rate := refusal[key])["n"]
    ]
    return Page(
        Heading("Answering, refusing and asking back", 3), Tiles(tiles), _render_behavior_matrix(refusal["matrix"])
    )


def _render_behavior_matrix(matrix: Mapping[str, Mapping[str, int]]) -> Table:
    def build_cell(expected: str, detected: str, count: int) -> Cell:
        case_filter = format_case_filter(**{EXPECTED_BEHAVIOR_FILTER: expected, DETECTED_BEHAVIOR_FILTER: detected})
        return Badge(format_count(count), "plain" if detected == expected else "bad", case_filter) if count else "0"

    rows: dict[str, list[Cell]] = {
        expected: [f"Should {expected}", *(build_cell(expected, *item) for item in counts.items())]
        for expected, counts in matrix.items()
        if any(counts.values())
    }
    case_filters = [format_case_filter(**{EXPECTED_BEHAVIOR_FILTER: expected}) for expected in rows]
    return Table(["", "Answered", "Refused", "Asked back"], list(rows.values()), case_filters)


def operations(scored: Scored) -> Page:
    """Render latency, tokens, cost, and the timeout, error, truncation and retry rates.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.

    Returns
    -------
    Page
    """
    metrics = scored.report["operations"]
    rows = [
        [
            label,
            f"{percent(value)} ({format_count(round(value * metrics['n']))} of {format_count(metrics['n'])})"
            if key.endswith("rate")
            else f"{format_count(value)} ({format_number(metrics[f'{key}_per_answer'])} per answer)"
            if key in AGENT_METRIC_NAMES
            else format_number(value),
        ]
        for key, label in OPERATION_LABELS.items()
        if (value := metrics.get(key)) is not None
    ]
    return Page(Heading("Operations"), Table(["Metric", "Value"], rows))
