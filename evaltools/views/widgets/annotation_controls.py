"""The component behind labeling, voting and marking: a button and a key for each value, with clear and undo."""

from collections.abc import Callable, Mapping, Sequence
from string import digits
from typing import Any, NamedTuple

from markupsafe import Markup

from evaltools.errors import make_unknown_name_error
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.tables import Row
from evaltools.views.templating import render_macro

_HEADER_FIELDS = ("format", "task", "time")


class _Change(NamedTuple):
    item_index: int
    previous_record: Row | None


def assign_keys(values: Sequence[str]) -> dict[str | None, str]:
    """Return the key of each value that has one, and under None the key that clears.

    On a numeric scale a digit is its own key, since `1` must not save "0". Other values are numbered from 1.
    """
    key_by_value: dict[str | None, str] = {value: value for value in values if value in set(digits)}
    key_by_value = key_by_value or dict(zip(values, digits[1:], strict=False))
    return key_by_value | {None: "x" if "0" in values else "0"}


class AnnotationControls:
    """Saves annotations of items. An action from the browser names the index of the item that was displayed.

    Parameters
    ----------
    store : AnnotationStore
        Where annotations are saved.
    task : str
        The task name under which they are saved.
    values : sequence of str
        The allowed values.
    records : dict of int to dict
        The saved record of each annotated item, by index.
    describe_item : callable
        Returns the `key` and the metadata of the item at an index.
    handle_change : callable
        Receives the index of an item whose annotation was saved, and whether an undo saved it.
    """

    def __init__(
        self,
        store: AnnotationStore,
        task: str,
        values: Sequence[str],
        records: dict[int, Row],
        describe_item: Callable[[int], Row],
        handle_change: Callable[[int, bool], None],
    ) -> None:
        self.store, self.task, self.values, self.records = store, task, list(values), records
        self._describe_item, self._handle_change = describe_item, handle_change
        self._undo_stack: list[_Change] = []
        self.actions: dict[str, Callable[..., Any]] = {"annotate": self.annotate_item, "undo": self._undo_if_current}

    def get_value(self, item_index: int) -> str | None:
        return self.records[item_index]["value"] if item_index in self.records else None

    def annotate_item(self, item_index: int, value: str | None) -> None:
        """Save `value` for an item, or retract its annotation if `value` is None."""
        if value is not None and value not in self.values:
            raise make_unknown_name_error("value", value, self.values)
        previous_record = self.records.get(item_index)
        record = None if value is None else self._describe_item(item_index) | {"value": value}
        # A repeated click is not a second change, which would need its own undo.
        if record != previous_record:
            self._save_record(item_index, record)
            self._undo_stack.append(_Change(item_index, previous_record))
        self._handle_change(item_index, False)

    def undo_change(self) -> None:
        """Restore the record that the last change replaced, including who made it."""
        if self._undo_stack:
            change = self._undo_stack[-1]
            self._save_record(*change)
            self._undo_stack.pop()
            self._handle_change(change.item_index, True)

    def _undo_if_current(self, displayed_change_count: int) -> None:
        """Ignore a request from an outdated toolbar, whose user has not seen which change is now the last."""
        if displayed_change_count == len(self._undo_stack):
            self.undo_change()

    def _save_record(self, item_index: int, record: Row | None) -> None:
        fields = record or self._describe_item(item_index) | {"value": None}
        self.store.add_annotations(self.task, [{name: fields[name] for name in fields if name not in _HEADER_FIELDS}])
        self.records.pop(item_index, None)
        if record:
            self.records[item_index] = record

    def render_toolbar(self, item_index: int | None, titles: Mapping[str, str] | None = None) -> Markup:
        """Render the buttons for the displayed item. Without one, only undo is enabled."""
        return render_macro(
            "widgets.annotation_toolbar",
            item_index=item_index,
            title_by_value={value: (titles or {}).get(value, value) for value in self.values},
            key_by_value=assign_keys(self.values),
            current_value=None if item_index is None else self.get_value(item_index),
            change_count=len(self._undo_stack),
        )
