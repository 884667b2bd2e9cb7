"""Views of a sweep, and of the gate's decisions on several candidates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from markupsafe import Markup

from evaltools.errors import format_alternatives
from evaltools.gating.decision import Decisions
from evaltools.stats.sequential import ELIMINATION_ALPHA
from evaltools.sweeps.results import Sweep
from evaltools.text.figures import format_count, format_number, format_p_value, format_points, percent, span
from evaltools.views.blocks import Badge, Banner, ChartBlock, Heading, IntervalBar, Page, Table, Text, Tone
from evaltools.views.templating import render_macro

__all__ = ["render_case_grid", "render_prompt_model_grid", "render_sweep", "render_tradeoffs"]


class _Tradeoff(NamedTuple):
    column: str
    front_column: str
    title: str
    factor: int = 1


_TRADEOFFS = (
    _Tradeoff("cost_per_answer", "cost_front", "Cost per 1,000 answers", 1000),
    _Tradeoff("latency_p50", "latency_front", "Median latency in seconds"),
)


def _number_runs(sweep: Sweep) -> pl.DataFrame:
    """Return `sweep.table` with the `number` that stands for each run where its name would not fit."""
    return sweep.table.with_row_index("number", 1)


def render_decisions(decisions: Decisions) -> Page:
    """Render each candidate's verdict and its first reason."""
    tones: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}
    rows: list[list[str | Badge]] = [
        [name, Badge(decision.verdict, tones[decision.verdict]), decision.reasons[0]]
        for name, decision in decisions.items()
    ]
    return Page(Table(["Candidate", "Verdict", "Reason"], rows))


def render_sweep(sweep: Sweep) -> Page:
    """Render the best run, the runs that cannot be told from it, and each run against the baseline.

    Parameters
    ----------
    sweep : Sweep
        The result of `run_sweep` or `load_sweep`.

    Returns
    -------
    Page
    """
    best, *others = rows = _number_runs(sweep).to_dicts()
    tied_names = [row["run"] for row in others if row["tied_with_best"]]
    ties = (
        f"It cannot be told from {format_alternatives(tied_names)}."
        if tied_names
        else "Every other run is clearly worse."
    )
    header = ["#", "Run", "n", "Pass rate", "95% interval", "", "Change", "Corrected p", "Against the best"]
    note = (
        f"Changes are paired with the baseline, {sweep.baseline}, in points. P-values are corrected for the number "
        "of runs (Holm)."
    )
    if stopped_count := int(sweep.table["stopped_early"].sum()):
        note += (
            f" {format_count(stopped_count, 'run')} stopped early, with intervals that are valid under stopping; "
            "a change uses only the cases that both runs have. The "
            f"chance that the truly best system was dropped is at most {ELIMINATION_ALPHA:.0%}."
        )
    return Page(
        Banner("Best", f"{best['run']}, which passes {percent(best['rate'])}. {ties}"),
        Table(header, [_format_run(row, sweep) for row in rows]),
        Text(note, is_note=True),
    )


def _format_run(row: Mapping[str, Any], sweep: Sweep) -> list[str | Badge | IntervalBar]:
    change: str | Badge = "baseline" if row["run"] == sweep.baseline else format_points(row["delta"])
    if row["p_adjusted"] is not None and row["p_adjusted"] <= 0.05:
        change = Badge(format_points(row["delta"]), "good" if row["delta"] > 0 else "bad")
    return [
        str(row["number"]),
        row["run"],
        format_count(row["n"]),
        percent(row["rate"]),
        span(row["low"], row["high"]),
        IntervalBar(row["rate"], row["low"], row["high"]),
        change,
        format_p_value(row["p_adjusted"]),
        "best" if row["run"] == sweep.best else "not distinguishable" if row["tied_with_best"] else "worse",
    ]


def render_prompt_model_grid(sweep: Sweep) -> Page:
    """Render the pass rate of each prompt with each model, if the sweep varies either.

    Parameters
    ----------
    sweep : Sweep
        The result of `run_sweep` or `load_sweep`.

    Returns
    -------
    Page
    """
    manifests = {name: scored.manifest for name, scored in sweep.runs.items()}
    if not all(manifest.get("model") for manifest in manifests.values()):
        return Page()
    cells: dict[tuple[str, str], list[str]] = {}
    prompt_texts = {}
    table = _number_runs(sweep).with_columns(is_cell_shared=pl.len().over("prompt", "model") > 1)
    for row in table.sort("prompt", "model", "number").to_dicts():
        label = f"#{row['number']}: " if row["is_cell_shared"] else ""
        cells.setdefault((row["prompt"], row["model"]), []).append(
            f"{label}{percent(row['rate'])} ({span(row['low'], row['high'])})"
        )
        parts = [manifests[row["run"]].get(key) for key in ("system_prompt", "prompt")]
        prompt_texts[row["prompt"]] = " / ".join(str(part) for part in parts if part)[:200]
    models = sorted({model for _, model in cells})
    rows = [
        [f"{prompt}: {text}" if text else prompt, *("; ".join(cells.get((prompt, model), [])) for model in models)]
        for prompt, text in prompt_texts.items()
    ]
    return Page(Heading("Prompts by models"), Table(["Prompt", *models], rows))


def render_tradeoffs(sweep: Sweep) -> Page:
    """Plot the pass rate against cost and against latency, with the Pareto front.

    Parameters
    ----------
    sweep : Sweep
        The result of `run_sweep` or `load_sweep`.

    Returns
    -------
    Page
    """
    sections = []
    for tradeoff in _TRADEOFFS:
        rows = _number_runs(sweep).drop_nulls(tradeoff.front_column).sort(tradeoff.column, "number")
        if rows.height < 2:
            continue
        rows = rows.with_columns(value=pl.col(tradeoff.column) * tradeoff.factor, is_on_front=tradeoff.front_column)
        title = f"Pass rate against {tradeoff.title.lower()}"
        cells = [
            [str(number), name, percent(rate), format_number(value), "yes" if is_on_front else "no"]
            for number, name, rate, value, is_on_front in rows["number", "run", "rate", "value", "is_on_front"].rows()
        ]
        sections += [
            Page(
                Heading(title),
                ChartBlock(partial(_build_tradeoff_chart, rows, tradeoff.title), title),
                Table(["#", "Run", "Pass rate", tradeoff.title, "Pareto front"], cells),
                Text("Filled points are on the Pareto front: no other run is better on both measures.", is_note=True),
            )
        ]
    return Page(*sections)


def _build_tradeoff_chart(rows: pl.DataFrame, title: str) -> Any:
    import altair as alt

    from evaltools.views.charts import apply_theme, to_chart_data

    # Prices span orders of magnitude, and on a linear axis all cheap runs would coincide.
    is_logarithmic = 0 < 10 * rows["value"][0] < rows["value"][-1]
    x = alt.X(
        "value:Q",
        title=f"{title} (log scale)" if is_logarithmic else title,
        scale=alt.Scale(type="log" if is_logarithmic else "linear", zero=False, nice=False, padding=30),
        axis=alt.Axis(tickCount=5, format="~g"),
    )
    y = alt.Y(
        "rate:Q",
        title="Pass rate and 95% interval",
        scale=alt.Scale(zero=False),
        axis=alt.Axis(format=".0%", tickCount=6),
    )
    runs = alt.Chart(to_chart_data(rows)).encode(x=x, y=y)
    front = alt.Chart(to_chart_data(rows.filter("is_on_front"))).encode(x=x, y=y)
    layers = alt.layer(
        runs.mark_rule(opacity=0.4, strokeWidth=2).encode(y="low:Q", y2="high:Q"),
        front.mark_line(interpolate="step-after", strokeDash=[4, 4], strokeWidth=1),
        runs.mark_point(size=70, filled=False),
        front.mark_point(size=70, filled=True, opacity=1),
        runs.mark_text(align="right", dx=-7, dy=-8, fontSize=13, fontWeight="bold").encode(text="number:N"),
    )
    return apply_theme(layers.properties(width=560, height=280))


class _GridAnswer(NamedTuple):
    run: str
    pass_rate: float | None
    output: str
    reason: str | None


class _GridRow(NamedTuple):
    case_id: str
    input: str
    answers: list[_GridAnswer]


@dataclass(frozen=True)
class _CaseGrid:
    run_names: Sequence[str]
    rows: Sequence[_GridRow]

    def to_html(self) -> Markup:
        return render_macro("sweep.case_grid", self.run_names, self.rows)

    def to_text(self) -> str:
        return ""

    to_markdown = to_text


def render_case_grid(sweep: Sweep, max_cases: int = 200) -> Page:
    """Render the cases on which the runs disagree, as a grid whose rows open the answers side by side.

    Parameters
    ----------
    sweep : Sweep
        The result of `run_sweep` or `load_sweep`.
    max_cases : int, default 200
        The number of cases to show, starting with those that the best run fails.

    Returns
    -------
    Page
    """
    from evaltools.scoring.outcomes import build_failure_reason_expr

    names = sweep.table["run"].to_list()
    rates = [pl.nth(1 + list(sweep.runs).index(name)) for name in names]
    disputed = sweep.outcomes.filter(pl.min_horizontal(rates) < pl.max_horizontal(rates))
    listed = disputed.sort(rates[0], -pl.sum_horizontal(rates), maintain_order=True).head(max_cases)
    answers = {
        name: sweep.runs[name]
        .answers.join(listed, on="id", how="semi")
        .sort(pl.col("outcome") == "pass", maintain_order=True)
        .with_columns(reason=build_failure_reason_expr())
        .unique("id", keep="first")
        .rows_by_key("id", named=True, unique=True)
        for name in names
    }
    rows = []
    for case in listed.to_dicts():
        results = [answers[name].get(case["id"], {}) for name in names]
        cells = [
            _GridAnswer(name, case[name], result.get("output", "(not requested)"), result.get("reason"))
            for name, result in zip(names, results, strict=True)
        ]
        rows.append(_GridRow(case["id"], results[0].get("input") or "", cells))
    summary = f"The runs disagree on {format_count(disputed.height)} of {format_count(sweep.outcomes.height, 'case')}."
    if disputed.height > max_cases:
        summary += f" These are {max_cases} of them, starting with those that the best run fails; `.outcomes` has all."
    return Page(Heading("Cases by runs"), Text(summary), _CaseGrid(names, rows) if rows else None)
