"""The explorer of one run, initially filtered to the answers that did not pass."""

import polars as pl
from markupsafe import Markup

from evaltools.judges.annotation_store import AnnotationStore
from evaltools.scoring import outcomes as outcomes_module
from evaltools.scoring.scored import Scored
from evaltools.tables import Row, hash_json, to_rows
from evaltools.views.blocks import Badge, Page, Text
from evaltools.views.cases import (
    CaseBlock,
    CaseListBlock,
    OutputPanel,
    format_display_value,
    format_output_text,
    get_case_display_fields,
    get_outcome_tone,
)
from evaltools.views.transcripts import attach_transcript
from evaltools.views.widgets import case_detail
from evaltools.views.widgets.explorer import PAGE_SIZE, ListEntry
from evaltools.views.widgets.filtered_explorer import ColumnLoaders, Preset, add_columns
from evaltools.views.widgets.filtering import FacetColumn, FilterIndex, RowIndices
from evaltools.views.widgets.marking_explorer import MarkingExplorer, add_context_columns, get_case_expectations

SEARCH_COLUMNS = ("id", "input", "reference", "output", "tool_calls", "error", "reason")


def get_failed_checks(scored: Scored) -> pl.DataFrame:
    """Return `row, scorer, reason` for each check that failed or raised an error."""
    table = scored.table
    failed_scores = table[(~table["passed"] | (table["value"].is_null() & ~table["skipped"])).arg_true()]
    check_names = [spec.name for spec in scored.specs if spec.check]
    return failed_scores.select("row", "scorer", "reason").filter(pl.col("scorer").is_in(check_names))


class FailureExplorer(MarkingExplorer):
    """Filter, search, read and mark the answers of a scored run."""

    menu_columns = ("outcome", "capability", "check", "mark")
    task = "failure"

    def __init__(self, scored: Scored, annotation_store: AnnotationStore) -> None:
        self.scored = scored
        cases, results = scored.aligned
        failed_scores = get_failed_checks(scored)
        columns: ColumnLoaders = {
            "capability": lambda: FacetColumn(cases["capability"]),
            "outcome": lambda: FacetColumn(scored.verdicts["outcome"]),
            "check": lambda: FacetColumn(failed_scores["scorer"], failed_scores["row"].to_numpy()),
            "reason": lambda: FacetColumn(failed_scores["reason"], failed_scores["row"].to_numpy()),
            "cause": lambda: FacetColumn(outcomes_module.classify_failure_causes(cases, results, scored.verdicts)),
            "mark": self._load_mark_column,
        }
        add_columns(columns, "result", [name for name in results.columns if name != "id"], results.get_column)
        add_columns(columns, "case", [name for name in cases.columns if name != "capability"], cases.get_column)
        index = FilterIndex(cases.height, columns, SEARCH_COLUMNS)
        outcomes = index.get_facet("outcome").labels
        failure_codes = tuple((~outcomes.is_in(["pass", "unchecked"])).arg_true())
        self._has_multiple_samples = cases.height > scored.cases.height
        presets = {"outcome": Preset("not passed", failure_codes)} if failure_codes else {}
        row_noun = "answer" if self._has_multiple_samples else "case"
        super().__init__(cases["id"], index, row_noun, presets, annotation_store)

    @property
    def corrections(self) -> pl.DataFrame:
        """The cases marked `bad label`, each beside an answer. Edit their labels, then call `et.apply_corrections`."""
        row_indices = self._find_bad_label_rows()
        context = self.scored.answers[row_indices].select("output", reason=outcomes_module.build_failure_reason_expr())
        corrections = add_context_columns(self.scored.aligned.cases[row_indices], context)
        return corrections.unique("id", keep="first", maintain_order=True)

    def _select_rows(self, row_indices: RowIndices) -> pl.DataFrame:
        """Return rows of `scored.answers`, with the other columns of their cases and outputs."""
        rows = self.scored.answers[row_indices]
        for frame in self.scored.aligned:
            rows = rows.hstack(frame.drop(rows.columns, strict=False)[row_indices].get_columns())
        return rows

    def _describe_rows(self, row_indices: list[int]) -> list[Row]:
        cases, results = (to_rows(frame[row_indices]) for frame in self.scored.aligned)
        outcomes = self.scored.verdicts["outcome"].gather(row_indices)
        descriptions = []
        for case, result, outcome in zip(cases, results, outcomes, strict=True):
            answer = [result.get(name) or "" for name in ("sample", "output", "tool_calls", "retrieved")]
            key = hash_json([case["id"], outcome, get_case_expectations(case), answer])
            descriptions.append({"key": key, "id": case["id"], "sample": result["sample"], "outcome": outcome})
        return descriptions

    def _get_real_title(self, row_index: int) -> str:
        return {"pass": "Real pass", "unchecked": "Real"}.get(
            self.scored.verdicts["outcome"][row_index], "Real failure"
        )

    def _build_badges(self, row_index: int) -> list[Badge]:
        sample, outcome = (self.scored.verdicts[name][row_index] for name in ("sample", "outcome"))
        return [
            *self._build_mark_badges(row_index),
            Badge(outcome, get_outcome_tone(outcome)),
            *([Badge(f"sample {sample}", "plain")] if self._has_multiple_samples else []),
        ]

    def _build_entries(self, row_indices: RowIndices) -> list[ListEntry]:
        cases, results = (to_rows(frame[row_indices]) for frame in self.scored.aligned)
        return [
            ListEntry(
                case["id"], self._build_badges(row_index), format_display_value(case.get("input")) or result["output"]
            )
            for row_index, case, result in zip(row_indices.tolist(), cases, results, strict=True)
        ]

    def _render_card(self, row_index: int) -> Markup:
        case = to_rows(self.scored.aligned.cases.slice(row_index, 1))[0]
        badges = [*self._build_badges(row_index), Badge(case["capability"], "plain")]
        return case_detail.render_case_card(
            case, badges, [case_detail.build_output_card(self.scored, row_index, "Output")]
        )

    def render_static_page(self) -> Page:
        row_indices, scored = self.selected_indices[:PAGE_SIZE], self.scored
        cases, results = (frame[row_indices] for frame in scored.aligned)
        table = scored.table[scored.table["row"].is_in(row_indices).arg_true()]
        table = table.with_columns(
            pl.col("row").replace_strict(row_indices, range(len(row_indices)), return_dtype=pl.UInt32)
        )
        answers = outcomes_module.build_answers_table(cases, results, scored.verdicts[row_indices], table, scored.specs)
        case_blocks = [
            CaseBlock(
                case["id"],
                [Badge(case["capability"], "plain"), *self._build_badges(row_index)],
                get_case_display_fields(case),
                [
                    attach_transcript(
                        OutputPanel(
                            "Output",
                            format_output_text(answer["output"], answer.get("tool_calls")),
                            answer["failure_reason"],
                            get_outcome_tone(answer["outcome"]),
                        ),
                        result,
                    )
                ],
            )
            for row_index, case, result, answer in zip(
                row_indices.tolist(),
                to_rows(cases),
                to_rows(results),
                answers.with_columns(failure_reason=outcomes_module.build_failure_reason_expr()).to_dicts(),
                strict=True,
            )
        ]
        return Page(
            self._render_overview(),
            self._build_mark_table(),
            CaseListBlock(case_blocks, len(self.selected_indices), ".selection"),
            Text("In Jupyter this is an explorer, with filters, a search box and every scorer's reason.", is_note=True),
        )
