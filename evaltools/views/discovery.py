"""The view and the chart of discovered slices."""

from typing import Any

import polars as pl

from evaltools.analysis.slice_discovery import Discovery
from evaltools.errors import format_alternatives, format_truncated_list
from evaltools.text.figures import format_count, format_p_value, format_points, percent, span
from evaltools.views.blocks import Heading, Page, Table, Text
from evaltools.views.case_filters import CaseSource, format_case_filter


def render_discovery(discovery: Discovery) -> Page:
    if not discovery.tested_slice_count:
        return Page()
    verb = "regressed" if discovery.is_comparison else "fail"
    search_description = (
        f"{format_count(discovery.tested_slice_count, 'slice')} by "
        f"{format_alternatives(discovery.columns, 'and')}, alone and in pairs"
    )
    heading = Heading(f"Slices that {verb} more than the rest", 3)
    if discovery.table.is_empty():
        return Page(heading, Text(f"None stands out from noise among {search_description}."))
    key, format_value, interval_format = (
        ("delta", format_points, "points") if discovery.is_comparison else ("rate", percent, "percent")
    )
    rows = [
        [
            row["slice"],
            format_count(row["n"]),
            format_value(row[key]),
            span(row["low"], row["high"], interval_format),
            format_value(row["elsewhere"]),
            format_p_value(row["p_adjusted"]),
            format_truncated_list(row["merged"], 2),
        ]
        for row in discovery.table.to_dicts()
    ]
    metric_title = "Change" if discovery.is_comparison else "Pass rate"
    note = (
        f"Found among {search_description}. Noise alone would put a slice here at most {discovery.alpha:.0%} "
        "of the time. These were selected for being extreme, so expect smaller effects on new cases."
    )
    header = ["Slice", "n", metric_title, "95% interval", "Elsewhere", "Corrected p", "Also explains"]
    table = Table(header, rows, [format_case_filter(slice=name) for name in discovery.table["slice"]])
    return Page(heading, table, CaseSource(None, members=discovery.members), Text(note, is_note=True))


def build_discovery_chart(discovery: Discovery) -> Any:
    from evaltools.views.charts import build_interval_chart

    scale, title = (100, "Change in points") if discovery.is_comparison else (1, "Pass rate")
    rows = discovery.table.select(
        pl.col("low", "high") * scale,
        label=pl.format("{} (n = {})", "slice", "n"),
        value=pl.col("delta" if discovery.is_comparison else "rate") * scale,
    )
    return build_interval_chart(rows, f"{title} and 95% interval", is_proportion=not discovery.is_comparison)
