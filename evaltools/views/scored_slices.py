"""Views of one run's pass rate by slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from evaltools.scoring.scored import Scored
from evaltools.text.figures import format_count
from evaltools.views.blocks import Heading, Page, Table, Text
from evaltools.views.case_filters import CaseSource, format_slice_filters, list_slice_columns
from evaltools.views.metric_tables import (
    MAX_DISPLAYED_SLICES,
    build_chart_rows,
    build_rate_cells,
    format_slice_labels,
    get_slice_columns,
    parse_groupings,
)


def render_slice_table(scored: Scored, by: str | Sequence[str]) -> Page:
    rates = scored.slices(by)
    lowest_rates = rates.sort("rate", nulls_last=True, maintain_order=True).head(MAX_DISPLAYED_SLICES)
    rows = [
        [
            label,
            f"{format_count(row['passed'])} of {format_count(row['n'])}",
            *build_rate_cells(row["rate"], row["low"], row["high"]),
        ]
        for label, row in zip(format_slice_labels(lowest_rates), lowest_rates.to_dicts(), strict=True)
    ]
    overflow_note = (
        f"These are the {MAX_DISPLAYED_SLICES} weakest of {format_count(rates.height)} slices; "
        "`.slices(by)` has them all."
    )
    header = [" / ".join(get_slice_columns(rates)), "Passed", "Rate", "95% interval", ""]
    return Page(
        Table(header, rows, format_slice_filters(lowest_rates, by)),
        CaseSource(scored, list_slice_columns(by)),
        Text(overflow_note) if rates.height > MAX_DISPLAYED_SLICES else None,
    )


def slices(scored: Scored, by: str | Sequence[str | Sequence[str]] = "capability") -> Page:
    """Render tables of pass rates by slice, lowest rate first.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    by : str or sequence, default "capability"
        Each item produces a table. ``"topic+difficulty"`` or a nested list crosses columns.

    Returns
    -------
    Page
    """
    cluster_note = Text("Intervals treat the cases of a cluster as one observation.", is_note=True)
    return Page(
        Heading("Where does it fail?"),
        *(render_slice_table(scored, columns) for columns in parse_groupings(by)),
        cluster_note if scored.report["clusters"] else None,
    )


def chart(scored: Scored, by: str | Sequence[str] = "capability") -> Any:
    """Plot the pass rate and 95% interval of each slice.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    by : str or sequence of str, default "capability"
        The case column to slice by, or several columns to cross.

    Returns
    -------
    altair.LayerChart
    """
    from evaltools.views.charts import build_interval_chart

    rates = scored.slices(by).filter(pl.col("n") > 0).sort("rate", maintain_order=True).head(MAX_DISPLAYED_SLICES)
    return build_interval_chart(build_chart_rows(rates), "Pass rate and 95% interval")
