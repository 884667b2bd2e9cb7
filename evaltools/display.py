"""Display methods of results. This is the only upward dependency on `views`, resolved lazily by name."""

from importlib import import_module
from typing import Any, ClassVar


class DisplayMixin:
    """Renders a result as HTML in Jupyter and as text in a terminal. A dataclass needs `repr=False`."""

    view: ClassVar[str]
    """`module.function` under `evaltools.views`, which takes the result and returns a `Page`."""

    @staticmethod
    def _resolve_view(name: str) -> Any:
        module, _, function = name.partition(".")
        return getattr(import_module(f"evaltools.views.{module}"), function)

    def _render_page(self) -> Any:
        return self._resolve_view(self.view)(self)

    def _repr_html_(self) -> str:
        return str(self._render_page().to_html())

    def __repr__(self) -> str:
        return str(self._render_page().to_text())
