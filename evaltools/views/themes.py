"""Views of failure themes, near-duplicate cases and outliers."""

from __future__ import annotations

from typing import Any

import polars as pl

from evaltools.analysis.clustering import Themes
from evaltools.text.figures import MISSING_VALUE_TEXT, format_count, format_number, percent, span
from evaltools.views.blocks import Banner, ChartBlock, Heading, Page, Table, Text
from evaltools.views.escaping import collapse_to_line

__all__ = ["near_duplicates", "outliers"]


def render_themes(result: Themes) -> Page:
    if result.table.is_empty():
        return Page(Banner("", "No case failed, so there are no themes.", "good"))
    themes, failure_count = result.table.to_dicts(), int(result.table["size"].sum())
    rate_by_theme = {row["theme"]: row for row in result.scored.slices("theme").to_dicts()}
    rows = [
        [
            ", ".join(theme["words"]) or theme["theme"],
            format_count(theme["size"]),
            format_count(rate["n"]),
            f"{percent(rate['rate'])} ({span(rate['low'], rate['high'])})",
            f"{theme['typical_id']}: {collapse_to_line(theme['typical'], 140)}",
        ]
        for theme, rate in ((theme, rate_by_theme[theme["theme"]]) for theme in themes)
    ]
    return Page(
        Banner(
            "",
            f"{format_count(failure_count, 'failing case')} in {format_count(len(themes), 'theme')}, by {result.on}. "
            f'The largest, "{themes[0]["theme"]}", contains {percent(themes[0]["size"] / failure_count)} of them.',
        ),
        ChartBlock(lambda: build_themes_chart(result), "The failing cases in each theme"),
        Table(["Keywords", "Failing", "Cases", "Pass rate", "Typical failure"], rows),
        Text(
            "Passing cases join their nearest theme. Themes are fitted to the failures, so a low pass rate "
            "is a hypothesis to test on new cases.",
            is_note=True,
        ),
    )


def build_themes_chart(result: Themes) -> Any:
    import altair as alt

    from evaltools.views.charts import BAD_COLOR, NEUTRAL_COLOR, apply_theme, to_chart_data

    base = alt.Chart(to_chart_data(result.table.select("theme", "size"))).encode(
        x=alt.X("size:Q", title="Failing cases", axis=alt.Axis(tickCount=5, tickMinStep=1)),
        y=alt.Y("theme:N", sort=None, title=None),
    )
    bars = base.mark_bar(color=BAD_COLOR, size=14) + base.mark_text(align="left", dx=4, color=NEUTRAL_COLOR).encode(
        text="size:Q"
    )
    return apply_theme(bars.properties(width=360, height=24 * max(1, result.table.height)))


def near_duplicates(duplicates: pl.DataFrame, most: int = 20) -> Page:
    """Render pairs of near-duplicate cases.

    Parameters
    ----------
    duplicates : polars.DataFrame
        The result of `et.near_duplicates`.
    most : int, default 20
        The maximum number of pairs to display.

    Returns
    -------
    Page
    """
    rows = [
        [
            format_number(row["cosine"]),
            f"{row['like']}: {collapse_to_line(row['like_text'], 140)}",
            f"{row['id']}: {collapse_to_line(row['text'], 140)}",
            {True: "same", False: "differs", None: MISSING_VALUE_TEXT}[row["same_reference"]],
        ]
        for row in duplicates.head(most).to_dicts()
    ]
    overflow_note = f" The closest {most} are shown." if duplicates.height > most else ""
    return Page(
        Heading(format_count(duplicates.height, "near duplicate"), 3),
        Table(["Cosine", "Case", "Its near duplicate", "Reference"], rows),
        Text(
            f"Cases that test the same thing should share a `cluster`, or intervals are too narrow.{overflow_note}",
            is_note=True,
        ),
    )


def outliers(outlier_cases: pl.DataFrame) -> Page:
    """Render the cases that are least similar to any other.

    Parameters
    ----------
    outlier_cases : polars.DataFrame
        The result of `et.outliers`.

    Returns
    -------
    Page
    """
    rows = [
        [row["id"], format_number(row["closeness"]), collapse_to_line(row["text"], 200)]
        for row in outlier_cases.to_dicts()
    ]
    return Page(Heading("The cases least like any other", 3), Table(["Case", "Cosine to its nearest", "Text"], rows))
