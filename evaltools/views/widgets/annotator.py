"""The annotation widget: one item at a time, a button for each choice, and every annotation saved immediately."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from evaltools.errors import InputError
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.text.figures import format_count
from evaltools.views.blocks import Banner, Bullets, Page, Table, Text
from evaltools.views.templating import render_macro
from evaltools.views.widgets.annotation_controls import AnnotationControls
from evaltools.views.widgets.panel import PanelWidget


@dataclass(frozen=True)
class AnnotationItem:
    """An item to annotate. Only `fields` and `outputs`, each a label and a text, are sent to the browser."""

    key: str
    fields: Sequence[tuple[str, str]]
    outputs: Sequence[tuple[str, str]]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Saved with the annotation."""

    def to_html(self) -> Markup:
        return render_macro("widgets.annotation_item", self.fields, self.outputs)


class AnnotationWidget(PanelWidget):
    """Steps through items to annotate, starting at the first that has no saved annotation.

    Parameters
    ----------
    annotation_store : AnnotationStore
        Where annotations are read and saved.
    task : str
        The task name under which they are saved.
    question : str
        The question displayed above each item.
    choices : mapping of str to str
        The description of each allowed value.
    items : sequence of AnnotationItem
        The items, in display order.
    is_random_sample : bool, default False
        Whether annotations count only up to the first item without one. The widget then reports each skipped item.
    """

    def __init__(
        self,
        annotation_store: AnnotationStore,
        task: str,
        question: str,
        choices: Mapping[str, str],
        items: Sequence[AnnotationItem],
        is_random_sample: bool = False,
    ) -> None:
        if not items:
            raise InputError("there is nothing to mark")
        super().__init__()
        self.annotation_store, self.question, self.choices, self.items = annotation_store, question, choices, items
        self._is_random_sample = is_random_sample
        record_by_key = annotation_store.read_latest(task)
        self._controls = AnnotationControls(
            annotation_store,
            task,
            list(choices),
            {index: record_by_key[item.key] for index, item in enumerate(items) if item.key in record_by_key},
            lambda index: {"key": items[index].key, **items[index].metadata},
            self._handle_change,
        )
        self._actions |= {"go": self.go, **self._controls.actions}
        self.go(self._find_next_unannotated(0))

    def go(self, index: int) -> None:
        """Display an item.

        Parameters
        ----------
        index : int
            The item's index. ``len(items)`` displays the final banner.
        """
        self.current_index = max(0, min(index, len(self.items)))
        self._render_panel()

    def mark(self, value: str | None) -> None:
        """Save an annotation for the displayed item, and move to the next item that has none.

        Parameters
        ----------
        value : str or None
            One of `choices`. None removes the item's annotation.
        """
        if self.current_index < len(self.items):
            self._controls.annotate_item(self.current_index, value)

    def undo(self) -> None:
        """Revert the last change that this widget saved, and display its item."""
        self._controls.undo_change()

    def _handle_change(self, index: int, is_undo: bool) -> None:
        if is_undo:
            self.go(index)
        elif index == self.current_index and index in self._controls.records:
            self.go(self._find_next_unannotated(index + 1))
        else:
            self._render_panel()

    def _find_next_unannotated(self, start: int) -> int:
        order = [*range(start, len(self.items)), *range(start)]
        return next((index for index in order if index not in self._controls.records), len(self.items))

    def _build_instructions(self) -> Page:
        descriptions = [f"{value}: {description}" for value, description in self.choices.items() if description]
        return Page(Text(self.question), Bullets(descriptions))

    def _build_skip_warning(self) -> Banner | None:
        """Return a warning if an item was skipped in a random sample, which excludes the labels after it."""
        skipped_index = self._find_next_unannotated(0)
        # A label with `drawn_from` belongs to an imported random sample, and counts wherever it is.
        excluded_count = sum(
            index > skipped_index and "drawn_from" not in record for index, record in self._controls.records.items()
        )
        if not self._is_random_sample or not (excluded_count or skipped_index < self.current_index):
            return None
        excluded_labels = format_count(excluded_count, "later label") if excluded_count else "later labels"
        return Banner(
            f"Item {format_count(skipped_index + 1)} has no label",
            f"Until it has one, {excluded_labels} cannot correct a rate: leaving out hard cases would bias the sample.",
            "unsure",
        )

    def _render_panel(self, error_html: str = "") -> None:
        index, item_count = self.current_index, len(self.items)
        if index < item_count:
            card = self.items[index].to_html()
        elif remaining_count := item_count - len(self._controls.records):
            card = Banner("Not finished", f"{format_count(remaining_count, 'item')} to go.", "unsure").to_html()
        else:
            card = Banner("Done", "", "good").to_html()
        html = render_macro(
            "widgets.annotator",
            instructions=self._build_instructions().blocks,
            toolbar=self._controls.render_toolbar(index if index < item_count else None),
            index=index,
            item_count=item_count,
            progress=self._format_progress(),
            skip_warning=self._build_skip_warning(),
            skipped_index=self._find_next_unannotated(0),
            error_html=error_html,
            card=card,
        )
        self.panel.html = str(html)

    def _format_progress(self) -> str:
        return (
            f"{format_count(len(self._controls.records))} of {format_count(len(self.items))} marked, and saved in "
            f"{self.annotation_store.file_path.name}."
        )

    def render_static_page(self) -> Page:
        """Return the static version of the widget: the question and the annotation counts."""
        values = [record["value"] for record in self._controls.records.values()]
        return Page(
            self._build_instructions(),
            Text(self._format_progress()),
            self._build_skip_warning(),
            Table(["Mark", "Count"], [[value, format_count(values.count(value))] for value in self.choices]),
            Text("Run this in Jupyter to mark.", True),
        )
