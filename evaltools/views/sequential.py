"""Views of a gate that stops early: what it saved, and its evidence from round to round."""

from __future__ import annotations

from typing import Any

import polars as pl

from evaltools.gating.decision import Decision
from evaltools.scoring.scored import Scored
from evaltools.text.figures import format_count, format_number
from evaltools.views.blocks import ChartBlock, Page, Text

__all__ = ["EvidenceMonitor"]


def describe_early_stop(scored: Scored) -> list[str]:
    """Return the caveat of a run that stopped early, if it did."""
    if (design := scored.sampling_design) is None:
        return []
    return [
        f"This run stopped early, after {format_count(scored.cases.height)} of "
        f"{format_count(design.case_count, 'case')}. "
        "Its pass rates, pass@k, pass^k, refusal rates and mean scores from 0 to 1 are weighted to the suite, with "
        "intervals that are valid under stopping; other metrics describe the sampled cases only."
    ]


def render_usage(decision: Decision) -> Text | None:
    """Render the requests and cost that a sequential gate used and saved."""
    if (usage := decision.usage) is None:
        return None
    used, saved = format_count(usage.requests_used, "request"), format_count(usage.requests_saved)
    sentence = f"Early stopping used {used} and saved {saved}"
    if usage.cost_used is not None:
        sentence += f"; it cost {format_number(usage.cost_used)} and saved about {format_number(usage.cost_saved)}"
    return Text(f"{sentence}.")


class EvidenceMonitor:
    """Draws the interval of the change after each round of `run_sequential_gate`; pass it as `on_round`.

    In a notebook the chart updates in place, and the last one stays in the exported page.

    Attributes
    ----------
    table : polars.DataFrame
        One row per round: ``cases``, ``delta``, ``low``, ``high`` and ``verdict``.
    """

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._margin = 0.0
        self._handle: Any = None

    @property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame(self._rows)

    def __call__(self, decision: Decision) -> None:
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        case_count, metrics = decision.comparison.candidate.cases.height, decision.comparison.figures
        change = {name: metrics[name] for name in ("delta", "low", "high")}
        self._rows.append({"cases": case_count, **change, "verdict": decision.verdict})
        self._margin = decision.policy.margin
        if get_ipython() is None:
            return
        status = Text(f"After {format_count(case_count, 'case')}: {decision.reasons[0]}")
        page = Page(ChartBlock(self.chart, "The change in the pass rate and its interval, by cases generated"), status)
        if self._handle is None:
            self._handle = display(page, display_id=True)
        else:
            self._handle.update(page)

    def chart(self) -> Any:
        """Plot the change in points and its interval against the number of cases, with the margin.

        Returns
        -------
        altair.Chart
        """
        import altair as alt

        from evaltools.views.charts import apply_theme, to_chart_data

        rows = self.table.with_columns((pl.col("delta", "low", "high") * 100).clip(-30, 30), margin=-100 * self._margin)
        base = alt.Chart(to_chart_data(rows)).encode(x=alt.X("cases:Q", title="Cases generated"))
        title = "Change in points (dashed: the margin)"
        layers = alt.layer(
            base.mark_area(opacity=0.25).encode(y=alt.Y("low:Q", title=title), y2="high:Q"),
            base.mark_line(point=True).encode(y="delta:Q"),
            alt.Chart(to_chart_data(rows.head(1))).mark_rule(strokeDash=[4, 4]).encode(y="margin:Q"),
        )
        return apply_theme(layers.properties(width=560, height=240))
