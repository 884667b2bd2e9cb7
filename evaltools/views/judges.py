"""Views of judgments, spot checks and judge calibrations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from evaltools.errors import InputError
from evaltools.ranking.case_filter import format_exclusion_note
from evaltools.text.figures import (
    MISSING_VALUE_TEXT,
    format_count,
    format_number,
    format_points,
    percent,
    span,
)
from evaltools.views.blocks import (
    Badge,
    Banner,
    Bullets,
    Cell,
    Collapsible,
    Heading,
    Page,
    Table,
    Text,
    Tile,
    Tiles,
)
from evaltools.views.cases import CaseBlock, CaseListBlock, OutputPanel, get_case_display_fields, get_cases_by_id
from evaltools.views.escaping import collapse_to_line, format_sentence
from evaltools.views.metric_tables import build_rate_cells, get_slice_columns

__all__ = ["calibration_so_far"]

if TYPE_CHECKING:
    from evaltools.calibration.pairwise_judge import PairwiseJudgeCalibration
    from evaltools.calibration.pointwise_judge import JudgeCalibration
    from evaltools.judges.arena import Arena
    from evaltools.judges.executor import Spend
    from evaltools.judges.judgments import Judgments
    from evaltools.judges.spot_checks import SpotCheck

_MAX_DISAGREEMENTS = 20
_BIAS_LABELS = {
    "position": "the answer shown first",
    "length": "longer answers",
    "self_preference": "its own model's answers",
}


def render_spend(spend: Spend) -> Page:
    summary = format_count(spend.requests, "request")
    if spend.input_tokens:
        summary += f", {format_count(spend.input_tokens)} tokens in and {format_count(spend.output_tokens)} out"
    if spend.cost:
        summary += f", costing {format_number(spend.cost)}"
    return Page(Text(f"{summary}; {format_count(spend.cached)} from the cache."))


def render_judgments(judgments: Judgments) -> Page:
    table, judge = judgments.table, judgments.judge
    if table.is_empty():
        return Page(Banner("Nothing judged", f"No complete answer has what {judge.name} needs.", "unsure"))
    pass_count, unscored = int(table["passed"].sum()), judgments.unscored
    label_rows = [[label, format_count(table.filter(label=label).height)] for label in judge.criterion.labels]
    if unscored.height:
        label_rows.append(["no verdict", format_count(unscored.height)])
    first_error = collapse_to_line(unscored["error"][0], 200) if unscored.height else ""
    return Page(
        Banner(
            "", f"{judge.name}: the judge passes {format_count(pass_count)} of {format_count(table.height, 'answer')}."
        ),
        Table(["Label", "Answers"], label_rows),
        Text(f"`.unscored` has those with no verdict. The first error: {first_error}") if first_error else None,
        render_spend(judgments.spend),
        Text(f"{judge!r}. Until labels check it, this is the judge's opinion and not a measurement.", is_note=True),
    )


def render_arena(arena: Arena) -> Page:
    matches, unjudged = arena.matches, arena.unjudged
    tie_count = int((matches["winner"] == "tie").sum())
    sentence = f"{format_count(matches.height, 'match', 'matches')} among {format_count(len(arena.models), 'model')}"
    unjudged_note = f"No verdict on {format_count(unjudged.height, 'match', 'matches')}, which `.unjudged` lists."
    return Page(
        Banner("", f"{sentence}, with {format_count(tie_count, 'tie')}."),
        Text(unjudged_note) if unjudged.height else None,
        Text(format_exclusion_note(arena.scope.left_out)) if arena.scope.left_out else None,
        render_spend(arena.spend),
    )


def render_spot_check(spot_check: SpotCheck) -> Page:
    rate, unscored_count = spot_check.rate, spot_check.judgments.unscored.height
    rows: list[list[Cell]] = [
        [name, format_count(case_count), format_count(judged_count), *build_rate_cells(value, low, high)]
        for name, case_count, judged_count, _, value, low, high in spot_check.slices.rows()
    ]
    sentence = f"The judge would pass about {percent(rate.value)} ({span(rate.low, rate.high)})"
    return Page(
        Banner(
            "Spot check",
            f"{sentence}, estimated from {format_count(spot_check.table.height, 'case')} weighted by slice.",
        ),
        Table([spot_check.by, "Cases", "Judged", "Rate", "95% interval", ""], rows),
        Text(f"Counted as not passed for lack of a verdict: {format_count(unscored_count, 'answer')}.")
        if unscored_count
        else None,
        render_spend(spot_check.judgments.spend),
    )


def _build_rate_tile(title: str, rate: Mapping[str, Any]) -> Tile:
    return (
        title,
        percent(rate["value"]),
        f"{format_count(rate['count'])} of {format_count(rate['n'])}; {span(rate['low'], rate['high'])}",
    )


def _build_agreement_tiles(report: Mapping[str, Any]) -> list[Tile]:
    agreement, kappa = report["agreement"], report["kappa"]
    return [
        (
            "Agreement",
            percent(agreement["value"]),
            f"n = {format_count(report['n'])}; {span(agreement['low'], agreement['high'])}",
        ),
        ("Kappa", format_number(kappa["value"]), f"95% interval {span(kappa['low'], kappa['high'], 'number')}"),
    ]


def _render_confusion_matrix(matrix: Mapping[str, Mapping[str, int]], row_prefix: str) -> Table:
    rows = [[f"{row_prefix} {true_label}", *map(format_count, row.values())] for true_label, row in matrix.items()]
    return Table(["", *(f"Judge {label}" for label in matrix)], rows)


def _render_bias_table(report: Mapping[str, Any]) -> Table:
    rows: list[list[Cell]] = [
        [
            description,
            format_count(bias["n"]),
            format_points(bias["value"]),
            span(bias["low"], bias["high"], "points"),
            Badge("flagged", "bad") if bias["flagged"] else "not detected",
        ]
        for name, description in _BIAS_LABELS.items()
        if (bias := report.get(name))
    ]
    return Table(["Bias towards", "n", "Points", "95% interval", "Bias"], rows)


def _render_agreement_by_group(table: pl.DataFrame) -> Table:
    keys = get_slice_columns(table)

    def format_cell(row: Mapping[str, Any], name: str) -> str:
        interval_format, format_value = ("number", format_number) if name == "kappa" else ("percent", percent)
        return (
            MISSING_VALUE_TEXT
            if row[name] is None
            else f"{format_value(row[name])} ({span(row[f'{name}_low'], row[f'{name}_high'], interval_format)})"
        )

    names = ("agreement", "kappa", "false_pass", "false_fail")
    rows = [
        [" / ".join(str(row[key]) for key in keys), format_count(row["n"]), *(format_cell(row, name) for name in names)]
        for row in table.to_dicts()
    ]
    return Table([" / ".join(keys), "n", "Agreement", "Kappa", "False passes", "False fails"], rows)


def _render_corrected_rates(rates: Sequence[Mapping[str, Any]]) -> Table:
    rows = []
    for run_number, rate in enumerate(rates, 1):
        judged, corrected = rate["judged"], rate["corrected"] or {}
        label_count = format_count(corrected["labelled"]) if corrected else MISSING_VALUE_TEXT
        corrected_cells = build_rate_cells(corrected.get("rate"), corrected.get("low"), corrected.get("high"))
        rows.append(
            [f"Run {run_number}", format_count(judged["n"]), percent(judged["rate"]), label_count, *corrected_cells]
        )
    return Table(["", "Cases", "Judge's rate", "Random labels", "Corrected rate", "95% interval", ""], rows)


def render_judge_calibration(calibration: JudgeCalibration) -> Page:
    report, notes = calibration.report, []
    name, drift = report["judge"], report["drift"]
    if report["shortfall"]:
        banner = Banner(
            "Uncalibrated", f"The judge {name} cannot gate a release alone: {report['shortfall']}.", "unsure"
        )
    else:
        banner = Banner(
            "Calibrated", f"The judge {name} can gate a release: {calibration.judge_agreement.description}.", "good"
        )
    if report["unscored"]:
        notes.append(f"Labelled, but with no verdict: {format_count(report['unscored'], 'answer')}.")
    if drift and drift["flagged"]:
        notes.append(
            f"Agreement moved by {format_points(drift['value'])} points in the last audit, which is more than noise."
        )
    error_tiles = [
        _build_rate_tile("Bad answers passed", report["false_pass"]),
        _build_rate_tile("Good answers failed", report["false_fail"]),
    ]
    return Page(
        banner,
        Tiles(_build_agreement_tiles(report) + error_tiles),
        _render_confusion_matrix(report["matrix"], "Labelled"),
        Bullets(notes),
        _render_corrected_rates(report["rates"]),
        _render_bias_table(report),
        *(
            _render_agreement_by_group(table)
            for table in (calibration.slices(), calibration.audits)
            if table.height > 1
        ),
        _render_disagreements(calibration) if calibration.disagreements.height else None,
    )


def _render_disagreements(calibration: JudgeCalibration) -> Collapsible:
    rows, case_by_id = calibration.disagreements.head(_MAX_DISAGREEMENTS), {}
    for run in calibration.runs:
        case_by_id.update(get_cases_by_id(run.cases, rows["id"]))
    case_blocks = [
        CaseBlock(
            row["id"],
            [Badge(f"labelled {row['truth']}", "plain"), Badge(f"judged {row['label']}", "bad")],
            get_case_display_fields(case_by_id[row["id"]]),
            [OutputPanel("Answer", row["output"], row["rationale"], "bad")],
        )
        for row in rows.to_dicts()
    ]
    case_list = CaseListBlock(case_blocks, calibration.disagreements.height, "`.disagreements`")
    return Collapsible("Where the judge and the labels disagree", Page(case_list))


def render_pairwise_calibration(calibration: PairwiseJudgeCalibration) -> Page:
    report = calibration.report
    biases = [
        f"{'towards' if bias['value'] > 0 else 'against'} {description}"
        for name, description in _BIAS_LABELS.items()
        if (bias := report[name]) and bias["flagged"]
    ]
    matches = format_count(report["matches"], "match", "matches")
    tiles = _build_agreement_tiles(report) if report["n"] else []
    if report["consistency"]["n"]:
        tiles.append(_build_rate_tile("Same in both orders", report["consistency"]))
    return Page(
        Banner("Biased", f"In {matches}, the judge is biased {' and '.join(biases)}.", "bad")
        if biases
        else Banner("", f"In {matches}, no bias was detected among those that could be tested."),
        Tiles(tiles),
        _render_bias_table(report),
        Page(Heading("Against the votes", 3), _render_confusion_matrix(report["matrix"], "Voted"))
        if report["n"]
        else None,
        None if report["n"] else Text("Without votes, only position can be tested; `et.vote` collects some."),
    )


def calibration_so_far(judgments: Judgments | Sequence[Judgments]) -> Page:
    """Render a judge's calibration against the labels saved so far, or why there is none.

    Parameters
    ----------
    judgments : Judgments or sequence of Judgments
        The results of `judge`, all from the same judge.

    Returns
    -------
    Page
    """
    from evaltools.calibration.pointwise_judge import calibrate_judge

    try:
        return Page(calibrate_judge(judgments)._render_page())
    except InputError as error:
        return Page(Banner("Uncalibrated", format_sentence(str(error)), "unsure"))
