"""Views of the paired change in each scorer, sample metric and operational metric."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evaltools.comparison.comparison import Comparison
from evaltools.errors import format_truncated_list
from evaltools.text.figures import (
    format_count,
    format_number,
    format_p_value,
    format_points,
    percent,
    span,
)
from evaltools.views import metric_tables
from evaltools.views.blocks import (
    Heading,
    Page,
    Table,
    Text,
)
from evaltools.views.breakdowns import render_breakdown_changes
from evaltools.views.case_filters import (
    CaseSource,
    format_case_filter,
)


def _build_change_row(label: str, entry: Mapping[str, Any], is_rate: bool = False) -> list[str]:
    format_value = percent if is_rate else format_number
    change = format_points(entry["delta"]) if is_rate else format_number(entry["delta"], signed=True)
    interval = span(entry["low"], entry["high"], "points" if is_rate else "number")
    return [
        label,
        format_count(entry["n"]),
        format_value(entry["baseline"]),
        format_value(entry["candidate"]),
        change,
        interval,
        format_p_value(entry["p_value"]),
    ]


def samples(comparison: Comparison) -> Page:
    """Render the paired change in pass@k and in the code execution metrics.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Page
    """
    rows = [
        _build_change_row(label, entry, True)
        for label, entry in metric_tables.get_sample_metrics(comparison.report).items()
    ]
    header = ["", "Cases", "Baseline", "Candidate", "Change", "95% interval", "p"]
    return Page(Heading("Samples", 3), Table(header, rows)) if rows else Page()


def changes(comparison: Comparison) -> Page:
    """Render the paired change in each scorer's mean and in each operational metric.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Page
    """
    report, rows, case_filters = comparison.report, [], []
    for name, entry in report["scorers"].items():
        scorer_rows = [
            _build_change_row(name, entry),
            *([_build_change_row(f"{name}, pooled", entry["corpus"])] if "corpus" in entry else []),
        ]
        if (unextracted := entry.get("unextracted")) and (unextracted["baseline"] or unextracted["candidate"]):
            scorer_rows.append(_build_change_row(f"{name}, no answer found", unextracted, True))
        rows += scorer_rows
        case_filters += [format_case_filter(changed_score=name)] * len(scorer_rows)
    operation_rows = [
        _build_change_row(
            metric_tables.OPERATION_LABELS[key] + ("" if "latency" in key or key.endswith("rate") else " per answer"),
            entry,
            key.endswith("rate"),
        )
        for key, entry in report["operations"].items()
        if entry["baseline"] or entry["candidate"]
    ]
    header = ["n", "Baseline", "Candidate", "Change", "95% interval", "p"]
    note = "A scorer's means are over the cases that it scored in both runs."
    if unpaired_scorers := report["left_out"].get("scorers"):
        note += f" Left out, since the runs do not share them: {format_truncated_list(unpaired_scorers, 10)}."
    return Page(
        Heading("Change by scorer"),
        Table(["Scorer", *header], rows, case_filters),
        CaseSource(comparison),
        Text(note, is_note=True),
        Table(["Operations", *header], operation_rows),
        render_breakdown_changes(report),
        samples(comparison),
    )
