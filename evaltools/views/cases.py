"""The case card and static case lists, with outputs side by side and a word-level diff."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl
from markupsafe import Markup
from rapidfuzz.distance import Indel

from evaltools.tables import Row, dump_json, to_list, to_rows
from evaltools.text.figures import format_count
from evaltools.views.blocks import Badge, Block, Table, Tone
from evaltools.views.escaping import collapse_to_line, truncate_middle
from evaltools.views.templating import render_macro

MAX_OUTPUT_LENGTH = 1_500
"""The characters of one output in a static list."""
MAX_TEXT_LENGTH = 20_000
"""The characters of one text in an explorer, or in the full list of an exported page."""
EXPANDED_CASE_COUNT = 5
MAX_CASES_IN_TEXT = 10
MIN_DIFF_SIMILARITY = 0.25
CASE_FIELD_LABELS = {
    "input": "Input",
    "reference": "Reference",
    "must_contain": "Must contain",
    "must_not_contain": "Must not contain",
    "expected_sources": "Expected sources",
    "expected_tool_calls": "Expected tool calls",
    "forbidden_tools": "Forbidden tools",
    "max_steps": "Max steps",
}
# In scripts without spaces, each character is a token.
_DIFF_TOKEN_PATTERN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+|\W")


class Field(NamedTuple):
    label: str
    text: str


def split_diff_segments(outputs: Sequence[str]) -> list[list[str]]:
    """Split each output into segments that alternate between unchanged and changed text, unchanged at both ends.

    Each output is a single segment unless there are exactly two, with a similarity of `MIN_DIFF_SIMILARITY` or more.
    """
    if len(outputs) == 2:
        old_tokens, new_tokens = map(_DIFF_TOKEN_PATTERN.findall, outputs)
        old_words, new_words = (list(filter(str.strip, tokens)) for tokens in (old_tokens, new_tokens))
        if Indel.normalized_similarity(old_words, new_words) >= MIN_DIFF_SIMILARITY:
            edits = list(Indel.editops(old_tokens, new_tokens))
            return [
                _join_segments(old_tokens, [edit.src_pos for edit in edits if edit.tag == "delete"]),
                _join_segments(new_tokens, [edit.dest_pos for edit in edits if edit.tag == "insert"]),
            ]
    return [[output] for output in outputs]


def _join_segments(tokens: list[str], changed_indices: list[int]) -> list[str]:
    """Join `tokens` into alternating segments. Changed words with only spaces between them form one segment."""
    segments: list[str] = []
    start = 0
    for index in changed_indices:
        if tokens[index].isspace():
            continue
        unchanged_text = "".join(tokens[start:index])
        if segments and not unchanged_text.strip(" "):
            segments[-1] += unchanged_text + tokens[index]
        else:
            segments += [unchanged_text, tokens[index]]
        start = index + 1
    return [*segments, "".join(tokens[start:])]


def format_display_value(value: object) -> str:
    """Format a table cell as text: a chat as its turns, and a list as its items."""
    items = to_list(value)
    if items and all(isinstance(item, dict) and "role" in item for item in items):
        return "\n".join(f"{turn['role']}: {format_display_value(turn.get('content'))}" for turn in items)
    return " | ".join(item if isinstance(item, str) else dump_json(item) for item in items)


def format_output_text(output: str, tool_calls: Any) -> str:
    """Return `output`, followed by its tool calls if it has any."""
    if not tool_calls or tool_calls == "[]":
        return output
    return f"{output}\nTool calls: {format_display_value(tool_calls)}".strip()


def get_case_display_fields(case: Row) -> list[Field]:
    """Return the input and the expectations of `case`, which a reader needs to assess an output."""
    return [
        Field(label, format_display_value(case[name])) for name, label in CASE_FIELD_LABELS.items() if case.get(name)
    ]


def get_cases_by_id(cases: pl.DataFrame, ids: pl.Series) -> dict[str, Row]:
    return {case["id"]: case for case in to_rows(cases.filter(pl.col("id").is_in(ids.implode())))}


def select_stratified_rows(frame: pl.DataFrame, max_rows: int) -> pl.DataFrame:
    """Select up to `max_rows` rows round-robin over capabilities, so that the limit hides no capability."""
    return frame.sort(pl.int_range(pl.len()).over("capability"), maintain_order=True).head(max_rows)


def get_outcome_tone(outcome: str) -> Tone:
    tones: dict[str, Tone] = {"pass": "good", "unchecked": "plain", "unscored": "unsure"}
    return tones.get(outcome, "bad")


class ScoreLine(NamedTuple):
    """A scorer's result for one output."""

    badge: Badge
    summary: str
    reason: str | None

    @property
    def text(self) -> str:
        return f"{self.summary}: {self.reason}" if self.reason else self.summary


@dataclass(frozen=True)
class OutputPanel:
    """One output of a case. `transcript` is displayed above it, and `fields` and `scores` below."""

    label: str
    output: str
    failure_reason: str | None
    tone: Tone
    fields: Sequence[Field] = ()
    scores: Sequence[ScoreLine] = ()
    transcript: Block | None = None
    outcome: str | None = None


@dataclass(frozen=True)
class CaseBlock:
    """The card of one case, in a list or an explorer. `other_fields` are collapsed."""

    id: str
    badges: Sequence[Badge]
    fields: Sequence[Field]
    output_panels: Sequence[OutputPanel]
    other_fields: Sequence[Field] = ()

    @property
    def preview(self) -> str:
        """The text beside the id while the case is collapsed."""
        text = self.fields[0].text if self.fields else self.output_panels[-1].output
        return text.lstrip()[:400]

    def split_outputs(self, max_length: int) -> list[list[str]]:
        """Return the diff segments of each output, truncated to `max_length`."""
        return split_diff_segments([truncate_middle(panel.output, max_length) for panel in self.output_panels])

    def to_card_html(self) -> Markup:
        """Render the card of an explorer, which is always expanded."""
        return render_macro("cases.case_card", self, MAX_TEXT_LENGTH)

    def to_entry_html(self) -> Markup:
        """Render a collapsed entry of an exported page's full list."""
        return render_macro("cases.case_entry", self, False, MAX_TEXT_LENGTH, MAX_TEXT_LENGTH)

    @property
    def last_failure_reason(self) -> str:
        return next((panel.failure_reason for panel in reversed(self.output_panels) if panel.failure_reason), "")


@dataclass(frozen=True)
class CaseListBlock:
    """A subset of `total_count` cases. `overflow_hint` names the file or attribute that contains all of them."""

    cases: Sequence[CaseBlock]
    total_count: int
    overflow_hint: str

    def _format_overflow_note(self, listed_count: int) -> str:
        if listed_count >= self.total_count:
            return ""
        return (
            f"Showing {format_count(listed_count)} of {format_count(self.total_count)}; "
            f"all are in {self.overflow_hint}."
        )

    def to_html(self) -> Markup:
        overflow_note = self._format_overflow_note(len(self.cases))
        return render_macro("cases.case_list", self.cases, overflow_note, EXPANDED_CASE_COUNT, MAX_OUTPUT_LENGTH)

    def _to_table(self) -> Table:
        rows = [
            [case.id, case.badges[0].label, collapse_to_line(case.last_failure_reason, 150)]
            for case in self.cases[:MAX_CASES_IN_TEXT]
        ]
        return Table(["Case", "Slice", "Why"], rows)

    def to_text(self) -> str:
        table = self._to_table()
        return f"{table.to_text()}\n{self._format_overflow_note(len(table.rows))}".strip()

    def to_markdown(self) -> str:
        table = self._to_table()
        return f"{table.to_markdown()}\n\n{self._format_overflow_note(len(table.rows))}".strip()
