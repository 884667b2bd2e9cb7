"""The chart theme, and the interval chart that most results use. Importing this module imports Altair."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from evaltools.views import blocks
from evaltools.views.escaping import collapse_to_line

# From Okabe and Ito's palette for color-blind readers; each color, and the gray, is legible on white and on black.
GOOD_COLOR, BAD_COLOR, NEUTRAL_COLOR = "#2a7fc1", "#d55e00", "#7b8494"
PALETTE = [GOOD_COLOR, BAD_COLOR, "#009e73", "#cc79a7", "#c99700", "#56b4e9", NEUTRAL_COLOR]
# Labels are measured in Liberation Sans. These fonts have the same metrics, so labels do not overflow.
FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
MAX_LABEL_LENGTH = 90


def render_svg_mimebundle(chart: Any) -> dict[str, str]:
    """Return the notebook MIME bundle of `chart`, rendered as SVG."""
    return {"text/html": blocks.Page(blocks.ChartBlock(lambda: chart, "Chart")).to_html(), "text/plain": "Chart"}


class _OfflineRenderingMixin:
    """Altair's default renderer fetches its scripts from the network; a renderer that the user chose is kept."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> Any:
        if alt.renderers.active != "default":
            return super()._repr_mimebundle_(*args, **kwargs)  # type: ignore[misc]
        return render_svg_mimebundle(self)


class Chart(_OfflineRenderingMixin, alt.Chart): ...


class LayerChart(_OfflineRenderingMixin, alt.LayerChart): ...


class FacetChart(_OfflineRenderingMixin, alt.FacetChart): ...


class HConcatChart(_OfflineRenderingMixin, alt.HConcatChart): ...


class VConcatChart(_OfflineRenderingMixin, alt.VConcatChart): ...


_OFFLINE_CLASS_BY_NAME = {chart_class.__name__: chart_class for chart_class in _OfflineRenderingMixin.__subclasses__()}


def to_chart_data(frame: pl.DataFrame) -> alt.Data:
    """Convert a small, already aggregated frame to inline chart data."""
    rows = frame.to_dicts()
    return alt.Data(
        values=[
            {column: collapse_to_line(value) if isinstance(value, str) else value for column, value in row.items()}
            for row in rows
        ]
    )


def apply_theme(chart: Any) -> Any:
    """Apply the theme and offline rendering to `chart`, without changing Altair's global settings."""
    label_style = {
        "labelColor": NEUTRAL_COLOR,
        "titleColor": NEUTRAL_COLOR,
        "labelFontSize": 12,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
    }
    chart = chart.configure(
        background="transparent",
        font=FONT,
        padding={"left": 12, "top": 5, "right": 12, "bottom": 5},
        view={"stroke": None},
        range={"category": PALETTE},
        mark={"color": GOOD_COLOR},
        rule={"color": GOOD_COLOR},
        text={"color": NEUTRAL_COLOR},
        title={"color": NEUTRAL_COLOR, "anchor": "start", "fontSize": 13},
        header={**label_style, "labelLimit": 240},
        legend={**label_style, "orient": "top", "labelLimit": 0},
        axis={
            **label_style,
            "gridColor": NEUTRAL_COLOR,
            "gridOpacity": 0.2,
            "domain": False,
            "ticks": False,
            "labelPadding": 6,
        },
        # A long label is truncated in the middle, since its end contains the n.
        axisDiscrete={"labelLimit": 0, "labelExpr": f"truncate(datum.label, {MAX_LABEL_LENGTH}, 'center')"},
    )
    # Altair copies a chart by its class, so derived charts also render offline.
    object.__setattr__(chart, "__class__", _OFFLINE_CLASS_BY_NAME[type(chart).__name__])
    return chart


def build_interval_chart(
    frame: pl.DataFrame, title: str, series: Sequence[str] = (), is_proportion: bool = True
) -> Any:
    """Plot a point and an interval for each row of `label, value, low, high`, colored by `series` if given."""
    scale = alt.Scale(domain=[0, 1]) if is_proportion else alt.Scale(zero=False)
    base = alt.Chart(to_chart_data(frame)).encode(y=alt.Y("label:N", sort=None, title=None))
    if series:
        series_names = [collapse_to_line(name) for name in series]
        color_scale = alt.Scale(domain=series_names, range=[NEUTRAL_COLOR, *PALETTE[:-1]])
        base = base.encode(
            color=alt.Color("series:N", scale=color_scale, title=None),
            yOffset=alt.YOffset("series:N", sort=series_names),
        )
    axis = alt.Axis(format=".0%", tickCount=5) if is_proportion else alt.Axis(tickCount=5)
    lines = base.mark_rule(strokeWidth=3, opacity=0.45).encode(
        x=alt.X("low:Q", scale=scale, axis=axis, title=title), x2="high:Q"
    )
    dots = base.mark_circle(size=70, opacity=1).encode(x="value:Q")
    height = frame["label"].n_unique() * (14 + 11 * max(1, len(series)))
    return apply_theme((lines + dots).properties(width=340, height=height))
