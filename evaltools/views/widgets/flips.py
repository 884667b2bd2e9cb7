"""The explorer of a comparison, in which each flip is read and annotated."""

from __future__ import annotations

from functools import cached_property

import polars as pl
from markupsafe import Markup

from evaltools.comparison.comparison import Comparison
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.scoring.scored import Scored
from evaltools.tables import Row, hash_json, to_rows
from evaltools.views.blocks import Badge, Page, Text
from evaltools.views.cases import CaseListBlock, OutputPanel, format_display_value
from evaltools.views.comparison_flips import build_flip_blocks
from evaltools.views.widgets import case_detail
from evaltools.views.widgets.explorer import PAGE_SIZE, ListEntry
from evaltools.views.widgets.failures import get_failed_checks
from evaltools.views.widgets.filtered_explorer import ColumnLoaders, add_columns
from evaltools.views.widgets.filtering import FacetColumn, FilterIndex, RowIndices
from evaltools.views.widgets.marking_explorer import MarkingExplorer, add_context_columns, get_case_expectations

_SIDES = ("baseline", "candidate")
_OUTPUT_COLUMNS = [f"{side}_{part}" for part in ("output", "tool_calls") for side in _SIDES]
_REASON_COLUMNS = [f"{side}_reason" for side in _SIDES]


class FlipExplorer(MarkingExplorer):
    """Step through the cases that changed, and mark each as `real`, a `bad label` or a `scorer fault`."""

    menu_columns = ("change", "capability", "mark")
    tone = "plain"
    task = "flip"

    def __init__(self, comparison: Comparison, annotation_store: AnnotationStore) -> None:
        self.comparison = comparison
        self._flips = flips = comparison.flips
        columns: ColumnLoaders = {"check": self._find_failed_checks, "mark": self._load_mark_column}
        add_columns(columns, "flip", flips.columns, flips.get_column)
        case_columns = [name for name in self._cases.columns if name not in ("id", "capability", "input")]
        add_columns(columns, "case", case_columns, self._cases.get_column)
        index = FilterIndex(flips.height, columns, ["id", "input", "reference", *_OUTPUT_COLUMNS, *_REASON_COLUMNS])
        super().__init__(flips["id"], index, "flip", {}, annotation_store)

    @property
    def corrections(self) -> pl.DataFrame:
        """The cases marked `bad label`, beside both answers. Edit their labels, then call `et.apply_corrections`."""
        row_indices = self._find_bad_label_rows()
        context = self._flips[row_indices].select(
            name for name in (*_OUTPUT_COLUMNS, *_REASON_COLUMNS) if name in self._flips.columns
        )
        return add_context_columns(self._cases[row_indices], context)

    def _select_rows(self, row_indices: RowIndices) -> pl.DataFrame:
        return self._flips[row_indices]

    @cached_property
    def _cases(self) -> pl.DataFrame:
        """The case of each flip, in the order of the flips."""
        cases = self.comparison.candidate.cases
        return self._flips.select("id").join(cases, on="id", maintain_order="left")

    def _describe_rows(self, row_indices: list[int]) -> list[Row]:
        descriptions = []
        for case, flip in zip(to_rows(self._cases[row_indices]), self._flips[row_indices].to_dicts(), strict=True):
            outputs = [flip.get(name) or "" for name in _OUTPUT_COLUMNS]
            key = hash_json([flip["id"], flip["change"], get_case_expectations(case), outputs])
            descriptions.append({"key": key, "id": flip["id"], "change": flip["change"]})
        return descriptions

    def _find_failed_checks(self) -> FacetColumn:
        """Return the checks that failed on the worse side of each flip."""
        flips, check_frames = self._flips.select("id", "change").with_row_index("flip"), []
        for run, change in ((self.comparison.candidate, "regressed"), (self.comparison.baseline, "fixed")):
            failed_scores = get_failed_checks(run)
            failed_checks = failed_scores.select("scorer", id=run.aligned.results["id"].gather(failed_scores["row"]))
            check_frames.append(flips.filter(change=change).join(failed_checks, on="id").select("flip", "scorer"))
        checks = pl.concat(check_frames).unique()
        return FacetColumn(checks["scorer"], checks["flip"].to_numpy())

    def _build_badges(self, flip: Row, row_index: int) -> list[Badge]:
        return [
            *self._build_mark_badges(row_index),
            Badge(flip["change"], "bad" if flip["change"] == "regressed" else "good"),
            *([Badge("flaky", "plain")] if flip["flaky"] else []),
        ]

    def _build_entries(self, row_indices: RowIndices) -> list[ListEntry]:
        return [
            ListEntry(
                flip["id"],
                self._build_badges(flip, row_index),
                format_display_value(flip.get("input")) or flip["candidate_output"],
            )
            for row_index, flip in zip(row_indices.tolist(), to_rows(self._flips[row_indices]), strict=True)
        ]

    def _get_real_title(self, row_index: int) -> str:
        return "Real regression" if self._flips["change"][row_index] == "regressed" else "Real fix"

    def _render_card(self, row_index: int) -> Markup:
        flip, case = self._flips.row(row_index, named=True), to_rows(self._cases.slice(row_index, 1))[0]
        runs = self.comparison.baseline, self.comparison.candidate
        output_cards = [_build_side_card(run, flip, side) for run, side in zip(runs, _SIDES, strict=True)]
        return case_detail.render_case_card(
            case, [*self._build_badges(flip, row_index), Badge(flip["capability"], "plain")], output_cards
        )

    def render_static_page(self) -> Page:
        return Page(
            self._render_overview(),
            self._build_mark_table(),
            CaseListBlock(
                build_flip_blocks(self.comparison, self._flips[self.selected_indices[:PAGE_SIZE]]),
                len(self.selected_indices),
                ".selection",
            ),
            Text("In Jupyter this is an explorer, where you step through the flips and mark each.", is_note=True),
        )


def _build_side_card(run: Scored, flip: Row, side: str) -> OutputPanel:
    """Build the card of the sample that `comparison.flips` lists for `side`."""
    results, outcomes = run.aligned.results, run.verdicts["outcome"]
    sample_indices = (results["id"] == flip["id"]).arg_true()
    row_index = next(
        row_index
        for row_index in sample_indices
        if outcomes[row_index] == flip[f"{side}_outcome"] and results["output"][row_index] == flip[f"{side}_output"]
    )
    label = f"{side.capitalize()}: {outcomes[row_index]}"
    if len(sample_indices) > 1:
        label += f" ({round(flip[f'{side}_share'] * len(sample_indices))} of {len(sample_indices)} samples pass)"
    return case_detail.build_output_card(run, row_index, label)
