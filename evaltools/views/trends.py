"""Views of a comparison of several runs, of a history of runs, and of a power analysis."""

from __future__ import annotations

from typing import Any

import polars as pl

from evaltools.analysis.history import ANY_CHECK_LABEL, NO_ANSWER_LABEL, History
from evaltools.analysis.power import PowerAnalysis, power
from evaltools.comparison.comparison import Comparison
from evaltools.comparison.multiple import MultiComparison
from evaltools.errors import format_alternatives
from evaltools.text.figures import (
    MISSING_VALUE_TEXT,
    format_change_magnitude,
    format_count,
    format_p_value,
    format_p_value_clause,
    format_points,
    percent,
    span,
)
from evaltools.views.blocks import Badge, Banner, Bullets, ChartBlock, Heading, Page, Table, Text
from evaltools.views.caveats import describe_measurement_change
from evaltools.views.escaping import collapse_to_line

__all__ = ["sensitivity"]


def _highlight_if_significant(text: str, row: dict[str, Any]) -> str | Badge:
    if row["p_adjusted"] is None or row["p_adjusted"] > 0.05:
        return text
    return Badge(f"{text} {'▲' if row['delta'] > 0 else '▼'}", "good" if row["delta"] > 0 else "bad")


def render_multi_comparison(result: MultiComparison) -> Page:
    runs = result.table.to_dicts()
    significant_runs = [row for row in runs if row["p_adjusted"] is not None and row["p_adjusted"] <= 0.05]
    runs_by_direction = {
        direction: [row["run"] for row in significant_runs if (row["delta"] > 0) == is_gain]
        for direction, is_gain in (("Better", True), ("Worse", False))
    }
    summary = " ".join(
        f"{direction} than the baseline: {format_alternatives(names, 'and')}."
        for direction, names in runs_by_direction.items()
        if names
    )
    rows = [
        [
            row["run"],
            format_count(row["n"]),
            percent(row["candidate_rate"]),
            _highlight_if_significant(format_points(row["delta"]), row),
            span(row["low"], row["high"], "points"),
            format_count(row["regressed"]),
            format_count(row["fixed"]),
            format_p_value(row["p_adjusted"]),
        ]
        for row in runs
    ]
    rates = {name: rate for name, rate in result.baseline.report["capabilities"].items() if rate["n"]}
    cells = {
        (row["run"], row["capability"]): _highlight_if_significant(percent(row["candidate_rate"]), row)
        for row in result.capabilities.to_dicts()
    }
    capability_rows: list[list[str | Badge]] = [["(baseline)", *(percent(rate["rate"]) for rate in rates.values())]]
    capability_rows += [
        [row["run"], *(cells.get((row["run"], name), MISSING_VALUE_TEXT) for name in rates)] for row in runs
    ]
    by_capability = Page(
        Table(["Run", *(f"{name} (n = {rate['n']:,})" for name, rate in rates.items())], capability_rows),
        ChartBlock(lambda: build_multi_comparison_chart(result), "Each run's change in each capability"),
    )
    return Page(
        Banner(
            "", summary or f"None of the {format_count(len(runs), 'run')} differs from the baseline by more than noise."
        ),
        Table(["Run", "n", "Pass rate", "Change", "95% joint interval", "Regressed", "Fixed", "Corrected p"], rows),
        by_capability if len(rates) > 1 else None,
        Bullets(describe_measurement_change(result.measurement_change)),
        Text(
            "Arrows mark changes that stay significant at 5% after correction for multiple comparisons.",
            is_note=True,
        ),
    )


def build_multi_comparison_chart(result: MultiComparison) -> Any:
    from evaltools.views.charts import build_interval_chart

    rows = result.capabilities.filter(pl.col("n") > 0).select(
        pl.col("low", "high") * 100,
        label=pl.format("{} (n = {})", "capability", "n"),
        series="run",
        value=pl.col("delta") * 100,
    )
    return build_interval_chart(
        rows, "Change in points, and each one's own 95% interval", list(result.comparisons), is_proportion=False
    )


def _describe_current_baseline(result: History) -> str:
    if result.promotions.is_empty():
        return ""
    current = result.promotions.row(-1, named=True)
    origin = "" if current["run"] in (None, current["baseline"]) else f", from the run {current['run']}"
    return f" The current baseline is {current['baseline']}{origin}."


def _build_promotion_cell(result: History, run_name: str) -> str | Badge:
    promotions = result.promotions.filter(run=run_name)
    if promotions.is_empty():
        return ""
    label = f"baseline {', '.join(promotions['baseline'])}"
    return Badge(f"{label} (current)", "good") if promotions["is_current"].any() else Badge(label, "plain")


def _render_promotions(result: History) -> Page | None:
    rows: list[list[str | Badge]] = [
        [
            Badge(f"{row['baseline']} (current)", "good") if row["is_current"] else row["baseline"],
            row["run"] or "(not among these runs)",
            (row["when"] or "")[:16].replace("T", " "),
            row["reason"] or "",
        ]
        for row in result.promotions.to_dicts()
    ]
    header = ["Baseline", "Run", "Promoted (UTC)", "Reason"]
    return Page(Heading("Promotions", 3), Table(header, rows)) if rows else None


def render_history(result: History) -> Page:
    runs = result.table.to_dicts()
    subjects = {NO_ANSWER_LABEL: "errors, timeouts and incomplete answers", ANY_CHECK_LABEL: "answers that do not pass"}
    spikes = [
        f"{spike['run']}: {subjects.get(spike['scorer'], 'failures of ' + spike['scorer'])} rose from "
        f"{percent(spike['before'])} to {percent(spike['after'])} of {format_count(spike['n'], 'case')} "
        f"since {spike['previous']} (corrected {format_p_value_clause(spike['p_adjusted'])})."
        for spike in result.spikes.to_dicts()
    ]
    rows: list[list[str | Badge]] = [
        [
            row["run"],
            (row["created"] or "")[:16].replace("T", " "),
            format_count(row["n"]),
            percent(row["rate"]),
            span(row["low"], row["high"]),
            Badge(f"new {row['changed']}", "unsure") if row["changed"] else "",
            *([_build_promotion_cell(result, row["run"])] if result.promotions.height else []),
        ]
        for row in runs
    ]
    header = ["Run", "Made (UTC)", "n", "Pass rate", "95% interval", "Break"]
    spike_summary = f"{format_count(len(spikes), 'spike')} in failures" if spikes else "no spike in failures"
    has_capability_chart = 1 < result.capabilities["capability"].n_unique() <= 12
    return Page(
        Banner(
            "",
            f"{format_count(len(runs), 'run')}, with {spike_summary}. "
            f"The last, {runs[-1]['run']}, passes {percent(runs[-1]['rate'])}.{_describe_current_baseline(result)}",
            "bad" if spikes else "plain",
        ),
        Bullets(spikes + [f"Skipped {name}: {reason}" for name, reason in result.skipped.items()]),
        ChartBlock(lambda: build_history_chart(result), "The pass rate from run to run"),
        Text(
            "A line breaks where the dataset or a scorer or judge changed: its two sides measure different things.",
            is_note=True,
        ),
        Table(header + (["Promoted"] if result.promotions.height else []), rows),
        _render_promotions(result),
        Page(
            Heading("By capability", 3),
            ChartBlock(lambda: build_history_chart(result, True), "Each capability's rate from run to run"),
        )
        if has_capability_chart
        else None,
    )


def build_history_chart(result: History, by_capability: bool = False) -> Any:
    import altair as alt

    from evaltools.views.charts import FONT, NEUTRAL_COLOR, apply_theme, to_chart_data

    frame = (result.capabilities if by_capability else result.table).drop_nulls("rate")
    x = alt.X("run:N", sort=result.table["run"].to_list(), title=None, axis=alt.Axis(labelAngle=-40, labelOverlap=True))
    base = alt.Chart().encode(x=x, detail="segment:N")
    y = alt.Y("rate:Q", title="Pass rate", scale=alt.Scale(zero=False), axis=alt.Axis(format=".0%", tickCount=5))
    layers = alt.layer(
        base.mark_line(point=True).encode(y=y),
        base.mark_rule(opacity=0.4, strokeWidth=3).encode(y="low:Q", y2="high:Q"),
        data=to_chart_data(frame),
    )
    if by_capability:
        return apply_theme(
            layers.properties(width=240, height=110).facet(alt.Facet("capability:N", title=None), columns=3)
        )
    promotions = result.promotions.drop_nulls("run").unique("run", keep="last", maintain_order=True)
    if promotions.height:
        labels = [collapse_to_line(f"{name}: {reason}", 38) for name, reason in promotions["baseline", "reason"].rows()]
        markers = alt.Chart(to_chart_data(promotions.select("run", label=pl.Series(labels)))).encode(x=x)
        text = markers.mark_text(angle=270, align="left", dx=4, dy=-10, color=NEUTRAL_COLOR, font=FONT)
        layers = alt.layer(
            markers.mark_rule(strokeDash=[4, 4], color=NEUTRAL_COLOR),
            text.encode(text="label:N", y=alt.value(220)),
            layers,
        )
    return apply_theme(layers.properties(width=560, height=220))


def render_power_analysis(result: PowerAnalysis) -> Page:
    overall, *_ = rows = result.table.to_dicts()
    detectable_drop = (
        "no drop at all"
        if overall["smallest_drop"] is None
        else f"a drop of {format_change_magnitude(overall['smallest_drop'])} or more"
    )
    table = [
        [
            row["slice"] or "(all cases)",
            format_count(row["n"]),
            "none" if row["smallest_drop"] is None else format_change_magnitude(row["smallest_drop"]),
            format_count(row["cases_needed"]),
        ]
        for row in rows[:41]
    ]
    return Page(
        Heading("What this suite can detect"),
        Text(
            f"With {percent(result.churn)} of cases flipping by chance, "
            f"the gate catches {detectable_drop} {result.power:.0%} of the time."
        ),
        Table(
            ["Slice", "n", "Smallest drop caught", f"Cases needed for {format_change_magnitude(result.drop)}"], table
        ),
    )


def sensitivity(comparison: Comparison) -> Page:
    """Render the smallest drop that the gate can detect, overall and by capability.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.

    Returns
    -------
    Page
        Empty if the comparison has no scored pair.
    """
    return Page() if comparison.scored_pairs.is_empty() else render_power_analysis(power(comparison))
