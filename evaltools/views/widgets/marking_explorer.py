"""An explorer in which each row can be marked as `real`, a `bad label` or a `scorer fault`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl
from markupsafe import Markup

from evaltools.errors import InputError, make_unknown_name_error
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.tables import Row, to_list
from evaltools.tables.corrections import CONTEXT_COLUMN_PREFIX
from evaltools.tables.schema import EXPECTATION_COLUMNS
from evaltools.text.figures import format_count
from evaltools.views.blocks import Badge, Table
from evaltools.views.widgets.annotation_controls import AnnotationControls
from evaltools.views.widgets.filtered_explorer import FilteredExplorer, Preset
from evaltools.views.widgets.filtering import Facet, FacetColumn, FilterIndex, RowIndices

MARKS = ("unmarked", "real", "bad label", "scorer fault")


def get_case_expectations(case: Row) -> Row:
    """Return the input and the expectations of `case`. They are part of a mark's key."""
    return {name: to_list(case[name]) for name in ("input", *EXPECTATION_COLUMNS) if case.get(name) is not None}


def add_context_columns(cases: pl.DataFrame, context: pl.DataFrame) -> pl.DataFrame:
    """Append the columns of `context`, with the prefix that `apply_corrections` ignores."""
    return cases.hstack(context.select(pl.all().name.prefix(CONTEXT_COLUMN_PREFIX)).get_columns())


class MarkingExplorer(FilteredExplorer):
    task: ClassVar[str]
    """The task name under which marks are saved."""

    def __init__(
        self, ids: pl.Series, index: FilterIndex, row_noun: str, presets: Mapping[str, Preset], store: AnnotationStore
    ) -> None:
        super().__init__(ids, index, row_noun, presets)
        self._controls = AnnotationControls(
            store,
            self.task,
            MARKS[1:],
            self._load_records(store),
            lambda row_index: self._describe_rows([row_index])[0],
            self._handle_change,
        )
        self._actions |= self._controls.actions
        self._update_marks()
        self._refresh(self._find_unmarked_cursor(-1) or 0)

    @abstractmethod
    def _select_rows(self, row_indices: RowIndices) -> pl.DataFrame: ...

    @abstractmethod
    def _describe_rows(self, row_indices: list[int]) -> list[Row]:
        """Return each row's `key`, `id` and other metadata. A change to its case or outputs changes the key."""

    @abstractmethod
    def _get_real_title(self, row_index: int) -> str:
        """Return the title of the button for the mark `real`."""

    @property
    def selection(self) -> pl.DataFrame:
        """The selected rows, on all pages, each with its `mark`."""
        return self._select_marked_rows(self.selected_indices)

    @property
    def marked(self) -> pl.DataFrame:
        """Every row that has a mark, whatever the filters."""
        return self._select_marked_rows(np.flatnonzero(self._mark_codes))

    def mark(self, value: str) -> None:
        """Save a mark for the open row, and open the next unmarked one.

        Parameters
        ----------
        value : {"real", "bad label", "scorer fault", "unmarked"}
            The mark. ``"unmarked"`` removes the current one.

        Raises
        ------
        InputError
            If `value` is unknown or the selection is empty.
        """
        if value not in MARKS:
            raise make_unknown_name_error("mark", value, MARKS)
        if (row_index := self._get_open_row()) is None:
            raise InputError(
                f"no {self._row_noun} is open, since the selection is empty; remove a filter or the search query"
            )
        self._controls.annotate_item(row_index, None if value == MARKS[0] else value)

    def undo(self) -> None:
        """Revert the last change that this explorer saved, and open its row."""
        self._controls.undo_change()

    def _get_open_row(self) -> int | None:
        return int(self.selected_indices[self.cursor]) if len(self.selected_indices) else None

    def _handle_change(self, row_index: int, is_undo: bool) -> None:
        open_row = row_index if is_undo else self._get_open_row()
        self._update_marks()
        should_advance = not is_undo and open_row == row_index and self._mark_codes[row_index]
        cursor = self._find_unmarked_cursor(row_index) if should_advance else None
        self._refresh(int(np.searchsorted(self.selected_indices, open_row or 0)) if cursor is None else cursor)

    def _find_unmarked_cursor(self, after_row_index: int) -> int | None:
        is_candidate = (self._mark_codes[self.selected_indices] == 0) & (self.selected_indices > after_row_index)
        return int(is_candidate.argmax()) if is_candidate.any() else None

    def _find_bad_label_rows(self) -> RowIndices:
        return np.flatnonzero(self._mark_codes == MARKS.index("bad label"))

    def _load_records(self, store: AnnotationStore) -> dict[int, Row]:
        record_by_key = store.read_latest(self.task)
        if not record_by_key:
            return {}
        row_indices = self._ids.is_in([str(record.get("id")) for record in record_by_key.values()]).arg_true().to_list()
        keys = [description["key"] for description in self._describe_rows(row_indices)] if row_indices else []
        records = {
            index: record_by_key[key] for index, key in zip(row_indices, keys, strict=True) if key in record_by_key
        }
        for record in records.values():
            if record["value"] not in MARKS:
                raise make_unknown_name_error(f"mark in {store.file_path},", record["value"], MARKS[1:])
        return records

    def _update_marks(self) -> None:
        """Recompute the `mark` column from the saved records, and then the selection, which may filter on it."""
        self._mark_codes = np.zeros(len(self._ids), np.uint8)
        for row_index, record in self._controls.records.items():
            self._mark_codes[row_index] = MARKS.index(record["value"])
        self._index.facets["mark"] = Facet(pl.Series(MARKS), self._mark_codes)
        self._update_selection()

    def _load_mark_column(self) -> FacetColumn:
        return FacetColumn(pl.Series(MARKS).gather(self._mark_codes))

    def _select_marked_rows(self, row_indices: RowIndices) -> pl.DataFrame:
        rows = self._select_rows(row_indices).rename({"mark": "case_mark"}, strict=False)
        return rows.with_columns(mark=pl.Series([None, *MARKS[1:]]).gather(self._mark_codes[row_indices]))

    def _build_mark_badges(self, row_index: int) -> list[Badge]:
        return [Badge(value, "unsure")] if (value := self._controls.get_value(row_index)) else []

    def _build_mark_table(self) -> Table | None:
        counts = map(format_count, self._index.get_facet("mark").totals.tolist())
        rows = list(zip(MARKS, counts, strict=True))
        return Table(["Mark", f"{self._row_noun.capitalize()}s"], rows) if self._controls.records else None

    def _render_toolbar(self, row_index: int | None) -> Markup:
        titles = {mark: mark.capitalize() for mark in MARKS}
        if row_index is not None:
            titles["real"] = self._get_real_title(row_index)
        return self._controls.render_toolbar(row_index, titles)

    def _format_status(self) -> str:
        filename = self._controls.store.file_path.name
        if marked_count := len(self._controls.records):
            return f"{format_count(marked_count)} of {format_count(len(self._ids))} marked, and saved in {filename}."
        return super()._format_status() + (f" Marks will be saved in {filename}." if len(self.selected_indices) else "")
