"""Views of the change in pass rate by slice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evaltools.comparison.comparison import Comparison
from evaltools.scoring.aggregation import compute_slice_rates
from evaltools.text.figures import (
    format_count,
    format_p_value,
    format_points,
    percent,
    span,
)
from evaltools.views import metric_tables
from evaltools.views.blocks import (
    Cell,
    ChartBlock,
    Heading,
    IntervalBar,
    Page,
    Table,
    Text,
    Tone,
)
from evaltools.views.case_filters import (
    DEFAULT_RUN_NAMES,
    CaseSource,
    format_slice_filters,
    list_slice_columns,
)


def get_change_tone(change: Mapping[str, Any]) -> Tone:
    if change["p_value"] is None or change["p_value"] > 0.05:
        return "plain"
    return "good" if change["delta"] > 0 else "bad"


def slice_table(comparison: Comparison, by: str | Sequence[str] = "capability") -> Page:
    """Render one table of the change in each slice, largest drop first.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    by : str or sequence of str, default "capability"
        The case column to slice by, or several columns to cross.

    Returns
    -------
    Page
    """
    slice_changes = comparison.slices(by).filter(pl.col("n") > 0)
    largest_drops = slice_changes.sort("delta", maintain_order=True).head(metric_tables.MAX_DISPLAYED_SLICES)
    axis_limit = max([0.05, *largest_drops["low"].abs().drop_nulls(), *largest_drops["high"].abs().drop_nulls()])
    rows: list[list[Cell]] = [
        [
            label,
            format_count(row["n"]),
            format_points(row["delta"]),
            span(row["low"], row["high"], "points"),
            IntervalBar(row["delta"], row["low"], row["high"], (-axis_limit, axis_limit), get_change_tone(row)),
            percent(row["baseline_rate"]),
            percent(row["candidate_rate"]),
            format_count(row["regressed"]),
            format_count(row["fixed"]),
            format_p_value(row["p_value"]),
        ]
        for label, row in zip(metric_tables.format_slice_labels(largest_drops), largest_drops.to_dicts(), strict=True)
    ]
    name = " / ".join(metric_tables.get_slice_columns(slice_changes))
    header = [name, "n", "Change", "95% interval", "", "Baseline", "Candidate", "Regressed", "Fixed", "p"]
    overflow_note = (
        f"These are the {largest_drops.height} of {format_count(slice_changes.height)} slices that fell most; "
        "`.slices(by)` has them all."
    )
    return Page(
        Table(header, rows, format_slice_filters(largest_drops, by)),
        CaseSource(comparison, list_slice_columns(by)),
        Text(overflow_note) if slice_changes.height > largest_drops.height else None,
    )


def chart(comparison: Comparison, by: str | Sequence[str] = "capability") -> Any:
    """Plot both runs' pass rates and 95% intervals by slice.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    by : str or sequence of str, default "capability"
        The case column to slice by, or several columns to cross.

    Returns
    -------
    altair.LayerChart
    """
    from evaltools.views.charts import build_interval_chart

    slice_changes = comparison.slices(by).with_row_index("slice index").filter(pl.col("n") > 0)
    indices = slice_changes.sort("delta", maintain_order=True)["slice index"][: metric_tables.MAX_DISPLAYED_SLICES]
    frames = []
    for name, column in zip(DEFAULT_RUN_NAMES, ("before", "after"), strict=True):
        rates = compute_slice_rates(comparison.candidate.cases, comparison.scored_pairs.with_columns(share=column), by)
        frames.append(metric_tables.build_chart_rows(rates[indices]).with_columns(series=pl.lit(name)))
    return build_interval_chart(pl.concat(frames), "Pass rate and 95% interval", DEFAULT_RUN_NAMES)


def slices(comparison: Comparison, by: str | Sequence[str | Sequence[str]] = "capability") -> Page:
    """Render tables of the change in each slice, and a chart of the first table.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    by : str or sequence, default "capability"
        Each item produces a table. ``"topic+difficulty"`` or a nested list crosses columns.

    Returns
    -------
    Page
    """
    first_grouping, *other_groupings = metric_tables.parse_groupings(by)
    note = (
        "Changes are in points. With few flips an interval can exclude zero while the exact test's p stays large; "
        "rely on p. It is uncorrected here, and the gate corrects it for the number of capabilities."
    )
    return Page(
        Heading("Where did it change?"),
        slice_table(comparison, first_grouping),
        ChartBlock(lambda: chart(comparison, first_grouping), "Pass rates of both runs by slice")
        if comparison.slices(first_grouping).height > 1
        else None,
        *(slice_table(comparison, columns) for columns in other_groupings),
        Text(note, is_note=True),
    )
