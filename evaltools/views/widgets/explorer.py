"""The base class of the explorers: a list paginated in Python, beside the card of the open case."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from evaltools.errors import InputError
from evaltools.text.figures import format_count
from evaltools.views.blocks import Badge
from evaltools.views.templating import render_macro
from evaltools.views.widgets.filtering import RowIndices
from evaltools.views.widgets.panel import PanelWidget

PAGE_SIZE = 10


class ListEntry(NamedTuple):
    id: str
    badges: Sequence[Badge]
    preview: str


class Explorer(PanelWidget):
    """`selected_indices` are the row indices of the selection, and `cursor` indexes the open one among them."""

    shortcuts: ClassVar = {
        **dict.fromkeys(["ArrowDown", "ArrowRight", "j"], ("step", 1)),
        **dict.fromkeys(["ArrowUp", "ArrowLeft", "k"], ("step", -1)),
        "PageDown": ("step", PAGE_SIZE),
        "PageUp": ("step", -PAGE_SIZE),
    }

    def __init__(self, ids: pl.Series) -> None:
        super().__init__()
        self._ids = ids
        self.selected_indices: RowIndices = np.arange(0)
        self.cursor = 0
        self._actions |= {"step": self.step, "open": self._open_row}
        self._header_html = Markup()

    @property
    @abstractmethod
    def selection(self) -> pl.DataFrame:
        """The selected rows, on all pages."""

    @abstractmethod
    def _build_entries(self, row_indices: RowIndices) -> list[ListEntry]: ...

    @abstractmethod
    def _render_card(self, row_index: int) -> Markup: ...

    def _render_toolbar(self, row_index: int | None) -> Markup:
        """Render the buttons that act on the open row, which is None if the selection is empty."""
        return Markup()

    def step(self, by: int = 1) -> None:
        """Open a later or an earlier case.

        Parameters
        ----------
        by : int, default 1
            The offset from the open case. The result is clamped to the selection.
        """
        self.cursor = max(0, min(self.cursor + by, len(self.selected_indices) - 1))
        self._render_panel()

    def open(self, id: str) -> None:
        """Open a case of the selection.

        Parameters
        ----------
        id : str
            The case id.

        Raises
        ------
        InputError
            If `id` is not in the selection.
        """
        if (cursor := self._ids.gather(self.selected_indices).index_of(str(id))) is None:
            raise InputError(f'id "{id}" is not in the selection; choose an id from .selection, or remove a filter')
        self.step(cursor - self.cursor)

    def _open_row(self, row_index: int) -> None:
        """Open a clicked row. It is identified by index, since the selection may change before the click arrives."""
        for cursor in np.flatnonzero(self.selected_indices == row_index):
            self.step(int(cursor) - self.cursor)

    def _render_panel(self, error_html: str = "") -> None:
        browser_html = self._render_browser() if len(self.selected_indices) else self._render_toolbar(None)
        self.panel.html = str(self._header_html + error_html + browser_html)

    def _render_browser(self) -> Markup:
        selected_count, open_row = len(self.selected_indices), int(self.selected_indices[self.cursor])
        start = self.cursor // PAGE_SIZE * PAGE_SIZE
        end = min(start + PAGE_SIZE, selected_count)
        row_indices = self.selected_indices[start:end]
        return render_macro(
            "widgets.browser",
            entries=zip(row_indices.tolist(), self._build_entries(row_indices), strict=True),
            open_row=open_row,
            page_links=[
                ("Previous", start - PAGE_SIZE - self.cursor, start > 0),
                ("Next", start + PAGE_SIZE - self.cursor, end < selected_count),
            ],
            page_range=f"{format_count(start + 1)}–{format_count(end)} of {format_count(selected_count)}",
            toolbar=self._render_toolbar(open_row),
            card=self._render_card(open_row),
        )
