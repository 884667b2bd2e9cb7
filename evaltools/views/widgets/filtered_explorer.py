"""An explorer with a search box, filters on any column, and bars that filter when clicked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import ipywidgets as widgets
import numpy as np
import polars as pl

from evaltools.errors import format_alternatives
from evaltools.tables import to_list
from evaltools.text.figures import format_count
from evaltools.views.blocks import Page, Table, Text, Tone
from evaltools.views.escaping import collapse_to_line
from evaltools.views.templating import render_macro
from evaltools.views.widgets.explorer import Explorer
from evaltools.views.widgets.filtering import FacetColumn, FilterIndex

MAX_FACET_BARS = 8
MAX_DROPDOWN_OPTIONS = 200
Codes = tuple[int, ...]
ColumnLoaders = dict[str, Callable[[], FacetColumn]]


class Preset(NamedTuple):
    """An initial filter on one column, with its label in the dropdown."""

    label: str
    codes: Codes


class FacetBar(NamedTuple):
    code: int
    label: str
    row_count: int
    count_text: str
    is_selected: bool


class FacetChart(NamedTuple):
    column: str
    title: str
    bars: list[FacetBar]


def add_columns(
    columns: ColumnLoaders, prefix: str, names: Sequence[str], get_column: Callable[[str], pl.Series]
) -> None:
    """Register a loader for each of `names`. A name that is already used, such as `outcome`, gets `prefix`."""
    for name in names:
        columns[f"{prefix}_{name}" if name in columns else name] = partial(
            lambda name: FacetColumn(get_column(name)), name
        )


class FilteredExplorer(Explorer):
    menu_columns: ClassVar[Sequence[str]]
    """The columns that always have a dropdown."""
    tone: ClassVar[Tone] = "bad"

    def __init__(self, ids: pl.Series, index: FilterIndex, row_noun: str, presets: Mapping[str, Preset]) -> None:
        super().__init__(ids)
        self._index, self._row_noun, self._presets = index, row_noun, presets
        self._filters = {name: preset.codes for name, preset in presets.items()}
        # Indexed now, so that the first keystroke in the search box has no delay.
        index.text_index.index_rows(index.select_rows(self._filters, ""))
        self._query, self._facet_column, self._is_syncing = "", "capability", False
        self._actions |= {"bar": self._toggle_filter, "drop": lambda name: self._set_filter(name, None)}
        self.search_input = widgets.Text(description="Search", placeholder='words, "a phrase", column:word')
        self.dropdowns = {
            name: widgets.Dropdown(description=_format_column_title(name).capitalize()) for name in self.menu_columns
        }
        options = [(collapse_to_line(name, 60), name) for name in index.column_names]
        self.column_dropdown = widgets.Dropdown(description="Any column", options=options, value=self._facet_column)
        self.value_dropdown = widgets.Dropdown(description="Its value")
        self._observe_control(self.search_input, self.search)
        self._observe_control(self.column_dropdown, self.bars)
        self._observe_control(self.value_dropdown, lambda codes: self._set_filter(self._facet_column, codes))
        for name, dropdown in self.dropdowns.items():
            self._observe_control(dropdown, partial(self._set_filter, name))
        controls = [self.search_input, *self.dropdowns.values(), self.column_dropdown, self.value_dropdown]
        self.widget.children = [widgets.HBox(controls, _dom_classes=["et-controls"]), self.panel]

    def filter(self, values: Mapping[str, Any] | None = None, /, **column_values: Any) -> Self:
        """Keep the rows that have one of the given values in each named column.

        Parameters
        ----------
        values : mapping, optional
            A value or a list of values by column name. An empty list removes that column's filter.
        **column_values
            The same, for column names that are identifiers.

        Returns
        -------
        Self
            This explorer.
        """
        new_filters = {
            name: self._index.get_facet(name).find_codes(name, [None] if value is None else to_list(value))
            for name, value in {**(values or {}), **column_values}.items()
        }
        self._filters = {
            name: codes for name, codes in (self._filters | new_filters).items() if name not in new_filters or codes
        }
        self._refresh()
        return self

    def search(self, query: str) -> Self:
        """Keep the rows that contain every term of `query`, ignoring case.

        Parameters
        ----------
        query : str
            Words and "quoted phrases". ``column:word`` searches one column.

        Returns
        -------
        Self
            This explorer.
        """
        self._query = query
        self._refresh()
        return self

    def bars(self, column: str) -> Self:
        """Group the bar chart by another column.

        Parameters
        ----------
        column : str
            The column name.

        Returns
        -------
        Self
            This explorer.
        """
        self._index.get_facet(column)
        self._facet_column = column
        self._refresh(self.cursor)
        return self

    def _observe_control(self, control: widgets.Widget, action: Callable[[Any], Any]) -> None:
        control.observe(lambda change: self._is_syncing or action(change["new"]), "value")

    def _set_filter(self, name: str, codes: Codes | str | None) -> None:
        self._filters.pop(name, None)
        if isinstance(codes, tuple):
            self._filters[name] = codes
        self._refresh()

    def _toggle_filter(self, name: str, code: int) -> None:
        self._set_filter(name, None if self._filters.get(name) == (code,) else (code,))

    def _update_selection(self) -> None:
        self.selected_indices = np.flatnonzero(self._index.select_rows(self._filters, self._query))

    def _refresh(self, cursor: int = 0) -> None:
        self._update_selection()
        self._is_syncing = True
        try:
            self.search_input.value, self.column_dropdown.value = self._query, self._facet_column
            for name, dropdown in [*self.dropdowns.items(), (self._facet_column, self.value_dropdown)]:
                self._update_dropdown(dropdown, name)
        finally:
            self._is_syncing = False
        self._header_html = render_macro(
            "widgets.filter_header",
            summary=self._format_summary(),
            filter_labels=self._format_filter_labels(),
            status=self._format_status(),
            facets=[self._build_facet_chart(name) for name in dict.fromkeys([self._facet_column, "check"])],
            tone=self.tone,
        )
        self.step(cursor - self.cursor)

    def _format_status(self) -> str:
        return "Click a bar to see its cases." if len(self.selected_indices) else "Nothing matches."

    def _format_summary(self) -> str:
        return f"{format_count(len(self.selected_indices))} of {format_count(self._index.row_count, self._row_noun)}"

    def _format_filter_value(self, name: str, codes: Codes) -> str:
        if (preset := self._presets.get(name)) and preset.codes == codes:
            return preset.label
        return format_alternatives(self._index.get_facet(name).labels.gather(list(codes)))

    def _format_filter_labels(self) -> dict[str, str]:
        return {name: f"{name}: {self._format_filter_value(name, codes)}" for name, codes in self._filters.items()}

    def _update_dropdown(self, dropdown: widgets.Dropdown, name: str) -> None:
        """List the most frequent values of the column `name`. A search for `column:word` finds the others."""
        facet, selected_codes, preset = self._index.get_facet(name), self._filters.get(name), self._presets.get(name)
        frequent_codes = np.sort(np.argsort(-facet.totals, kind="stable")[:MAX_DROPDOWN_OPTIONS])
        labels: dict[Codes, str] = dict(
            zip(((code,) for code in frequent_codes.tolist()), facet.labels.gather(frequent_codes), strict=True)
        )
        extra_codes = [
            codes for codes in (preset.codes if preset else None, selected_codes) if codes and codes not in labels
        ]
        labels = {codes: self._format_filter_value(name, codes) for codes in extra_codes} | labels
        options = (("any", "any"), *((collapse_to_line(label[:200], 60), codes) for codes, label in labels.items()))
        if dropdown.options != options:
            dropdown.options = options
        dropdown.value = "any" if selected_codes is None else selected_codes

    def _build_facet_chart(self, name: str) -> FacetChart:
        """Count the most frequent values of the column `name`, ignoring its own filter so that other bars remain."""
        facet = self._index.get_facet(name)
        other_filters = {column: codes for column, codes in self._filters.items() if column != name}
        counts = facet.count_values(self._index.select_rows(other_filters, self._query))
        nonzero_codes = np.flatnonzero(counts)
        # The check column lists only failures, so its totals would be misread as the number of checked cases.
        totals = counts if name == "check" else facet.totals
        bars = [
            FacetBar(
                code,
                facet.labels[code],
                int(counts[code]),
                _format_count_of_total(int(counts[code]), int(totals[code])),
                code in self._filters.get(name, ()),
            )
            for code in nonzero_codes[np.argsort(-counts[nonzero_codes], kind="stable")[:MAX_FACET_BARS]].tolist()
        ]
        title = f"By {_format_column_title(name)}"
        if len(nonzero_codes) > len(bars):
            title += f": the largest {len(bars)} of {format_count(len(nonzero_codes))}"
        return FacetChart(name, title, bars)

    def _render_overview(self) -> Page:
        """Render the selection's size and facet counts, for the static page."""
        terms = [*self._format_filter_labels().values(), *([f"search: {self._query}"] if self._query else [])]
        bars = [[bar.label, bar.count_text] for bar in self._build_facet_chart(self._facet_column).bars]
        return Page(
            Text(self._format_summary() + (f" ({'; '.join(terms)})." if terms else ".")),
            Table([self._facet_column, "Selected"], bars),
        )


def _format_column_title(name: str) -> str:
    return "failed check" if name == "check" else collapse_to_line(name, 60)


def _format_count_of_total(count: int, total: int) -> str:
    return format_count(count) if count == total else f"{format_count(count)} of {format_count(total)}"
