"""The detail card of one case: its fields, each output with its sources and tool calls, and every score."""

from collections.abc import Sequence

import polars as pl
from markupsafe import Markup

from evaltools.scoring.scored import Scored
from evaltools.tables import Row, to_rows
from evaltools.text.figures import format_number
from evaltools.views.blocks import Badge
from evaltools.views.cases import (
    CASE_FIELD_LABELS,
    CaseBlock,
    Field,
    OutputPanel,
    ScoreLine,
    format_display_value,
    get_case_display_fields,
    get_outcome_tone,
)
from evaltools.views.transcripts import align_transcripts, attach_transcript

_OUTPUT_FIELD_LABELS = {
    "tool_calls": "Tool calls",
    "retrieved": "Retrieved",
    "error": "Error",
    "reasoning": "Reasoning",
}


_TONE_ORDER = ("bad", "unsure", "good", "plain")


def build_output_card(scored: Scored, row_index: int, label: str) -> OutputPanel:
    """Build the card of the output at `row_index` of `scored.aligned`."""
    result = to_rows(scored.aligned.results.slice(row_index, 1))[0]
    fields = [
        Field(title, format_display_value(result[name]))
        for name, title in _OUTPUT_FIELD_LABELS.items()
        if result.get(name)
    ]
    check_names = {spec.name for spec in scored.specs if spec.check}
    scores = scored.table[(scored.table["row"] == row_index).arg_true()].filter(~pl.col("skipped")).to_dicts()
    lines = [_build_score_line(score, score["scorer"] in check_names) for score in scores]
    lines.sort(key=lambda line: (_TONE_ORDER.index(line.badge.tone), line.badge.label))
    tone = get_outcome_tone(scored.verdicts["outcome"][row_index])
    return attach_transcript(OutputPanel(label, result["output"], None, tone, fields, lines), result)


def _build_score_line(score: Row, is_check: bool) -> ScoreLine:
    name, value, reason = score["scorer"], score["value"], score["reason"]
    if value is None:
        return ScoreLine(Badge(name, "unsure"), "no score", reason)
    if score["passed"] is None or not is_check:
        return ScoreLine(Badge(name, "plain"), format_number(value), reason)
    verdict = ("passed" if score["passed"] else "failed") + ("" if value in (0, 1) else f" at {format_number(value)}")
    return ScoreLine(Badge(name, "good" if score["passed"] else "bad"), verdict, reason)


def render_case_card(case: Row, badges: Sequence[Badge], output_cards: Sequence[OutputPanel]) -> Markup:
    """Render `case` with its outputs. Two outputs are displayed side by side, with a word-level diff."""
    other_fields = [
        Field(name, format_display_value(value))
        for name, value in case.items()
        if value is not None and name not in ("id", "capability") and not (value and name in CASE_FIELD_LABELS)
    ]
    panels = align_transcripts(output_cards)
    return CaseBlock(case["id"], badges, get_case_display_fields(case), panels, other_fields).to_card_html()
