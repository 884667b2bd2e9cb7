"""The custom widget: HTML rendered in Python, whose buttons and shortcut keys send actions to the kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, ClassVar

import anywidget
import ipywidgets as widgets
import traitlets

from evaltools.errors import InputError, RunAborted
from evaltools.views.blocks import Banner, Page

Action = Sequence[str | int | None]
"""The name of an action, followed by its arguments."""
MimeBundle = dict[str, Any]

_PACKAGE_DIRECTORY = files(__package__)


class Panel(anywidget.AnyWidget):
    _esm = _PACKAGE_DIRECTORY.joinpath("panel.js").read_text(encoding="utf-8")
    _css = "".join(
        file.read_text(encoding="utf-8")
        for file in (files("evaltools.views") / "style.css", _PACKAGE_DIRECTORY / "panel.css")
    )
    html = traitlets.Unicode().tag(sync=True)
    shortcuts = traitlets.Dict().tag(sync=True)


class PanelWidget(ABC):
    """The base class of all widgets. It dispatches the panel's actions, and displays with a static fallback."""

    shortcuts: ClassVar[Mapping[str, Action]] = {}
    """Keys that may repeat. A key that belongs to a button is declared in the button's HTML instead."""

    def __init__(self) -> None:
        self.panel = Panel(shortcuts=dict(self.shortcuts))
        self.panel.on_msg(self._handle_message)
        self.widget = widgets.VBox([self.panel], _dom_classes=["et-explorer"])
        self._actions: dict[str, Callable[..., Any]] = {}

    @abstractmethod
    def render_static_page(self) -> Page:
        """Return the static version of the widget, for an exported report and a terminal."""

    @abstractmethod
    def _render_panel(self, error_html: str = "") -> None: ...

    def _handle_message(self, _panel: Panel, message: Mapping[str, Any], _buffers: object) -> None:
        name, *arguments = message["action"]
        try:
            self._actions[name](*arguments)
        except (InputError, RunAborted, OSError) as error:
            # An error in a widget's callback would only reach the kernel's log.
            self._render_panel(Banner("Not saved", str(error), "bad").to_html())
        self.panel.send({"id": message["id"]})

    def __repr__(self) -> str:
        return self.render_static_page().to_text()

    def _repr_mimebundle_(self, **kwargs: Any) -> MimeBundle | tuple[MimeBundle, MimeBundle]:
        page = self.render_static_page()
        widget_view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        bundle = {
            "application/vnd.jupyter.widget-view+json": widget_view,
            "text/html": page.to_html(),
            "text/plain": page.to_text(),
        }
        # In Colab, anywidget's metadata selects the widget manager that can load it.
        _, metadata = self.panel._repr_mimebundle_() or ({}, {})
        return (bundle, metadata) if metadata else bundle
