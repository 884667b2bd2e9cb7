"""A transcript as a conversation with folded tool results, and the alignment of two runs' calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from markupsafe import Markup
from rapidfuzz.distance import Indel, Levenshtein

from evaltools.errors import InputError
from evaltools.scoring.agent_metrics import get_call_key
from evaltools.scoring.scored import Scored
from evaltools.tables import Row, to_rows
from evaltools.tables.transcripts import Turn, format_call, format_result, format_turns, try_parse_transcript
from evaltools.views.blocks import Badge, Page
from evaltools.views.cases import CaseBlock, CaseListBlock, OutputPanel, get_case_display_fields, get_outcome_tone
from evaltools.views.escaping import escape_markdown
from evaltools.views.templating import render_macro

__all__ = ["transcript"]

MAX_TURN_LENGTH = 1_200
MAX_DISPLAYED_TURNS = 150
MAX_EXPANDED_TURNS = 8
MAX_ALIGNED_ROWS = 40
_ROWS_BEFORE_DIVERGENCE = 10


class AlignedCall(NamedTuple):
    """One side of a row of the alignment. `call_index` is None where only the other run has a call."""

    call_index: int | None
    is_changed: bool


@dataclass(frozen=True)
class TranscriptBlock:
    """The turns of one output, and its side of the alignment with another run's calls."""

    turns: Sequence[Turn]
    alignment: Sequence[AlignedCall] = ()

    @property
    def calls(self) -> list[Row]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def divergence_index(self) -> int | None:
        """The index of the first row of `alignment` in which the runs differ."""
        return next((index for index, row in enumerate(self.alignment) if row.is_changed), None)

    def to_html(self) -> Markup:
        calls, divergence = self.calls, self.divergence_index
        start = max(0, min((divergence or 0) - _ROWS_BEFORE_DIVERGENCE, len(self.alignment) - MAX_ALIGNED_ROWS))
        rows = [
            (None if row.call_index is None else calls[row.call_index], row.is_changed, number == divergence)
            for number, row in enumerate(self.alignment[start : start + MAX_ALIGNED_ROWS], start)
        ]
        half = MAX_DISPLAYED_TURNS // 2
        omitted_count = max(0, len(self.turns) - MAX_DISPLAYED_TURNS)
        return render_macro(
            "transcripts.transcript",
            turn_groups=[self.turns[:half], self.turns[-half:]] if omitted_count else [self.turns],
            omitted_turn_count=omitted_count,
            call_count=len(calls),
            error_count=sum(call["is_error"] for call in calls),
            is_open=len(self.turns) <= MAX_EXPANDED_TURNS,
            aligned_rows=rows if divergence is not None else [],
            aligned_row_count=len(self.alignment),
            divergent_call=next((call for call, _, is_divergence in rows if is_divergence), None),
            max_length=MAX_TURN_LENGTH,
            format_call=format_call,
            format_result=format_result,
        )

    def to_text(self) -> str:
        return "\n".join(format_turns(self.turns))

    def to_markdown(self) -> str:
        return "\n".join(f"- {escape_markdown(text)}" for text in format_turns(self.turns))


def attach_transcript(panel: OutputPanel, result: Row) -> OutputPanel:
    """Return `panel` with the transcript of `result`, if it has one, in place of a list of its calls."""
    if parsed := try_parse_transcript(result.get("messages")):
        turns = parsed.turns
        # The card displays the output below the transcript.
        if turns and turns[-1] == Turn("assistant", result["output"]):
            turns = turns[:-1]
    elif any("is_error" in call for call in result.get("tool_calls") or []):
        turns = [Turn("assistant", "", [{"result": None, "is_error": False} | call]) for call in result["tool_calls"]]
    else:
        return panel
    fields = [field for field in panel.fields if field.label != "Tool calls"]
    return replace(panel, output=result["output"], fields=fields, transcript=TranscriptBlock(turns))


def align_transcripts(panels: Sequence[OutputPanel]) -> list[OutputPanel]:
    """Return `panels` with their calls aligned, if there are two and both have a transcript."""
    blocks = [panel.transcript for panel in panels if isinstance(panel.transcript, TranscriptBlock)]
    if not len(blocks) == len(panels) == 2:
        return list(panels)
    alignments = align_calls(blocks[0].calls, blocks[1].calls)
    return [
        replace(panel, transcript=replace(block, alignment=alignment))
        for panel, block, alignment in zip(panels, blocks, alignments, strict=True)
    ]


def align_calls(old_calls: Sequence[Row], new_calls: Sequence[Row]) -> tuple[list[AlignedCall], list[AlignedCall]]:
    """Return the two sides of an alignment of equal calls and, between those, of calls to the same tool."""
    old_side, new_side = [], []
    old_start = new_start = 0
    keys = [list(map(get_call_key, calls)) for calls in (old_calls, new_calls)]
    for match in Indel.opcodes(*keys).as_matching_blocks():
        old_indices, new_indices = range(old_start, match.a), range(new_start, match.b)
        names = [old_calls[index]["name"] for index in old_indices], [new_calls[index]["name"] for index in new_indices]
        for edit in Levenshtein.opcodes(*names):
            pairs = zip_longest(
                old_indices[edit.src_start : edit.src_end], new_indices[edit.dest_start : edit.dest_end]
            )
            for old_index, new_index in pairs:
                old_side.append(AlignedCall(old_index, True))
                new_side.append(AlignedCall(new_index, True))
        old_start, new_start = match.a + match.size, match.b + match.size
        old_side += [AlignedCall(index, False) for index in range(match.a, old_start)]
        new_side += [AlignedCall(index, False) for index in range(match.b, new_start)]
    return old_side, new_side


def transcript(scored: Scored, case_id: str | int, sample: int = 0) -> Page:
    """Render one output as a conversation, with the reasons of the checks that it failed.

    Parameters
    ----------
    scored : Scored
        The result of `score` or `load`.
    case_id : str or int
        The `id` of the case.
    sample : int, default 0
        The sample number.

    Returns
    -------
    Page

    Raises
    ------
    InputError
        If the run has no such case or sample.
    """
    cases, results = scored.aligned
    indices = ((results["id"] == str(case_id)) & (results["sample"] == sample)).arg_true()
    if indices.is_empty():
        raise InputError(f'the run has no sample {sample} of a case "{case_id}"; choose a row of .verdicts')
    case, result, answer = (to_rows(frame[indices])[0] for frame in (cases, results, scored.answers))
    reason = "\n".join(f"{check['scorer']}: {check['reason']}" for check in answer["scorers"]) or None
    tone = get_outcome_tone(answer["outcome"])
    panel = attach_transcript(OutputPanel(f"Sample {sample}", result["output"], reason, tone), result)
    block = CaseBlock(case["id"], [Badge(answer["outcome"], tone)], get_case_display_fields(case), [panel])
    return Page(CaseListBlock([block], 1, ".answers"))
