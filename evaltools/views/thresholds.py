"""Views of a threshold calibration: whether a threshold meets the limits, its error rates, and its errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from evaltools.calibration.thresholds import ThresholdCalibration
from evaltools.scorers.registry import is_builtin_scorer
from evaltools.scoring.aggregation import RateEstimate
from evaltools.tables import dump_json, to_rows
from evaltools.text.figures import format_count, format_number, percent, span
from evaltools.views.blocks import (
    Badge,
    Banner,
    Block,
    Bullets,
    ChartBlock,
    Collapsible,
    Heading,
    Page,
    Table,
    Text,
    Tiles,
)
from evaltools.views.cases import CaseBlock, CaseListBlock, OutputPanel, get_case_display_fields

__all__ = ["each", "frozen", "lineup"]


def _format_error_detail(error: RateEstimate) -> str:
    return f"{format_count(error.count)} of {format_count(error.n)}; {span(error.low, error.high)}"


def _list_uncertain_limits(calibration: ThresholdCalibration) -> list[str]:
    """Describe the held-out error rates whose upper bounds exceed their limits."""
    if calibration.false_pass is None:
        return []
    limits = [
        (calibration.held_out.false_pass, calibration.false_pass, "false passes"),
        (calibration.held_out.false_fail, calibration.false_fail, "false fails"),
    ]
    return [f"{percent(error.high)} {name}" for error, limit, name in limits if limit and (error.high or 0) > limit]


def _build_limits_badge(calibration: ThresholdCalibration) -> Badge:
    if calibration.threshold is None:
        return Badge("no", "bad")
    return Badge("perhaps", "unsure") if _list_uncertain_limits(calibration) else Badge("yes", "good")


def _render_verdict(calibration: ThresholdCalibration) -> Block:
    name, held_out_errors = calibration.uncalibrated_scorer.name, calibration.held_out
    if calibration.threshold is None:
        return Banner("No threshold will do", f"For {name}, {calibration.objection}.", "bad")
    sentence = (
        f"On held-out pairs, {name} passes {percent(held_out_errors.false_pass.rate)} of the wrong answers and fails "
        f"{percent(held_out_errors.false_fail.rate)} of the right ones."
    )
    if uncertain_limits := _list_uncertain_limits(calibration):
        sentence += f" The intervals allow up to {' and '.join(uncertain_limits)}; more labels would narrow them."
        return Banner(f"Threshold {calibration.threshold:g}", sentence, "unsure")
    return Banner(f"Threshold {calibration.threshold:g}", sentence, "good")


def render_threshold_calibration(calibration: ThresholdCalibration) -> Page:
    held_out_errors, pairs = calibration.held_out, calibration.pairs
    errors = {"False passes": held_out_errors.false_pass, "False fails": held_out_errors.false_fail}
    notes = []
    if unscored_count := pairs["value"].null_count():
        notes.append(
            f"{format_count(unscored_count, 'pair')} could not be scored, and count as failing at every threshold."
        )
    if calibration.excluded_pair_count:
        notes.append(
            f"{format_count(calibration.excluded_pair_count, 'pair')} left out: the scorer does not apply to them."
        )
    return Page(
        _render_verdict(calibration),
        Tiles(
            [
                (
                    "Best threshold" if calibration.threshold is not None else "Threshold tried",
                    f"{calibration.candidate:g}",
                    f"picked on {format_count(pairs.height - held_out_errors.overall.n, 'pair')}",
                ),
                *(
                    (f"{label}, held out", percent(error.rate), _format_error_detail(error))
                    for label, error in errors.items()
                ),
            ]
        ),
        Bullets(notes),
        ChartBlock(lambda: build_threshold_chart(calibration), "False passes and false fails at each threshold"),
        Text("The curves use all pairs, with 95% intervals. The dashed line is the best threshold.", is_note=True),
    )


def build_threshold_chart(calibration: ThresholdCalibration) -> Any:
    import altair as alt

    from evaltools.views.charts import BAD_COLOR, GOOD_COLOR, NEUTRAL_COLOR, apply_theme, to_chart_data

    error_labels = {"false_pass": "Wrong answers that pass", "false_fail": "Right answers that fail"}
    rates = pl.concat(
        calibration.sweep.select("threshold", error=pl.lit(label), rate=name, low=f"{name}_low", high=f"{name}_high")
        for name, label in error_labels.items()
    )
    base = alt.Chart(to_chart_data(rates)).encode(
        x=alt.X(
            "threshold:Q",
            title=f"Threshold on {calibration.uncalibrated_scorer.name}",
            scale=alt.Scale(zero=False, nice=False),
            axis=alt.Axis(tickCount=8),
        ),
        color=alt.Color(
            "error:N",
            title=None,
            legend=alt.Legend(symbolOpacity=1),
            scale=alt.Scale(domain=list(error_labels.values()), range=[BAD_COLOR, GOOD_COLOR]),
        ),
    )
    y = alt.Y("rate:Q", title=None, scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(format=".0%", tickCount=5))
    threshold_rule = alt.Chart(to_chart_data(pl.DataFrame({"threshold": [calibration.candidate]}))).mark_rule(
        color=NEUTRAL_COLOR, strokeDash=[4, 3]
    )
    layers = (
        base.mark_line().encode(y=y)
        + base.mark_area(opacity=0.18).encode(y="low:Q", y2="high:Q")
        + threshold_rule.encode(x="threshold:Q")
    )
    return apply_theme(layers.resolve_scale(color="shared").properties(width=520, height=220))


def lineup(calibrations: Sequence[ThresholdCalibration]) -> Page:
    """Render a table of scorers, each with its best threshold and held-out error rates.

    Parameters
    ----------
    calibrations : sequence of ThresholdCalibration
        The results of `calibrate`.

    Returns
    -------
    Page
    """
    rows: list[list[str | Badge]] = [
        [
            calibration.uncalibrated_scorer.name,
            f"{calibration.candidate:g}",
            *(
                f"{percent(error_rate.rate)} ({_format_error_detail(error_rate)})"
                for error_rate in (calibration.held_out.false_pass, calibration.held_out.false_fail)
            ),
            _build_limits_badge(calibration),
        ]
        for calibration in calibrations
    ]
    return Page(
        Table(["Scorer", "Best threshold", "False passes, held out", "False fails, held out", "Meets the limits"], rows)
    )


def each(calibrations: Sequence[ThresholdCalibration], most: int = 20) -> Page:
    """Render each scorer's threshold sweep and misclassified pairs.

    Parameters
    ----------
    calibrations : sequence of ThresholdCalibration
        The results of `calibrate`.
    most : int, default 20
        The maximum number of pairs per scorer to display.

    Returns
    -------
    Page
    """
    pages = []
    for calibration in calibrations:
        mistakes_section = Collapsible(
            f"What {calibration.uncalibrated_scorer.name} gets wrong", _render_mistakes(calibration, most)
        )
        pages.append(
            Page(
                Heading(calibration.uncalibrated_scorer.name),
                render_threshold_calibration(calibration),
                mistakes_section,
            )
        )
    return Page(*pages)


def _render_mistakes(calibration: ThresholdCalibration, max_pairs: int) -> Page:
    threshold = calibration.candidate
    misclassified_pairs = calibration.mistakes(threshold)
    case_blocks = [
        CaseBlock(
            pair["id"],
            [Badge("false fail", "unsure") if pair["label"] else Badge("false pass", "bad")],
            get_case_display_fields(pair),
            [OutputPanel("Answer", pair["output"], pair["reason"] or f"value {format_number(pair['value'])}", "plain")],
        )
        for pair in to_rows(misclassified_pairs.head(max_pairs))
    ]
    return Page(
        Heading(
            f"{format_count(misclassified_pairs.height, 'mistake')} "
            f"by {calibration.uncalibrated_scorer.name} at {threshold:g}",
            3,
        ),
        CaseListBlock(case_blocks, misclassified_pairs.height, "mistakes(threshold)") if case_blocks else None,
    )


def frozen(calibration: ThresholdCalibration, threshold: float | None = None) -> Page:
    """Render the calibrated scorer's signature, and its entry for eval.toml.

    Parameters
    ----------
    calibration : ThresholdCalibration
        The result of `calibrate`.
    threshold : float, optional
        The threshold to use instead of the calibrated one.

    Returns
    -------
    Page
    """
    if threshold is None and calibration.threshold is None:
        return Page(
            Text(f"Nothing to freeze for {calibration.uncalibrated_scorer.name}. Try another scorer, or other limits.")
        )
    scorer = calibration.freeze(threshold)
    params = {name: value for name, value in scorer.params.items() if value is not None}
    params.pop("diagnostic")
    settings = ", ".join(f"{name}={value!r}" for name, value in params.items())
    return Page(
        Text(f"Signature: `{scorer.signature}`"),
        Text(f"In the `scorers` list of eval.toml: `{dump_json(f'{scorer.kind}({settings})')}`")
        if is_builtin_scorer(scorer) and scorer.is_portable
        else None,
    )
