"""Display settings of the IPython shell that executes a notebook."""

from types import TracebackType
from typing import Any

import polars as pl
from markupsafe import Markup

from evaltools.errors import suppress_traceback
from evaltools.views.templating import render_macro

_MAX_FITTED_COLUMN_COUNT = 7
"""A frame with more columns scrolls horizontally, since fitting them to the page leaves one word on each line."""


def configure_shell(shell: Any) -> None:
    """Make `shell` display an interrupt without a traceback, and the text in a frame without formulas."""
    shell.set_custom_exc((KeyboardInterrupt,), _display_interrupt)
    shell.display_formatter.formatters["text/html"].for_type(pl.DataFrame, _render_frame)


def _display_interrupt(
    shell: Any, error_type: type[BaseException], error: BaseException, traceback: TracebackType, tb_offset: Any = None
) -> None:
    shell.showtraceback((error_type, suppress_traceback(error), traceback))


def _render_frame(frame: pl.DataFrame) -> str:
    html = Markup(frame._repr_html_())
    if frame.width > _MAX_FITTED_COLUMN_COUNT:
        html = render_macro("widgets.wide_frame", html)
    return str(render_macro("widgets.without_formulas", html))
