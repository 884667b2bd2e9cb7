"""The Jinja2 environment that produces all HTML. Every value is escaped unless it is `Markup`."""

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from evaltools.views.escaping import collapse_to_line, escape_control_characters, truncate_middle

if TYPE_CHECKING:
    import jinja2


def _read_template(filename: str) -> str:
    """Return a template's source without line breaks and indentation, which `pre-wrap` elements would display."""
    return re.sub(r"\n *", "", files(__package__).joinpath("templates", filename).read_text(encoding="utf-8"))


def _finalize_value(value: object) -> str:
    if (type(value) is str and value.isprintable()) or isinstance(value, Markup):
        return value
    return escape_control_characters(value)


@cache
def _create_environment() -> "jinja2.Environment":
    import jinja2  # Terminal output renders no HTML, and so skips this import.

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize_value,
    )
    environment.filters.update(
        collapse_to_line=collapse_to_line,
        truncate_middle=truncate_middle,
        split_code_spans=re.compile("`([^`]+)`").split,
        zip=zip,
    )
    return environment


@cache
def _load_macro(name: str) -> Any:
    template_name, macro_name = name.split(".")
    return getattr(_create_environment().get_template(f"{template_name}.html.j2").module, macro_name)


def render_macro(name: str, /, *args: Any, **kwargs: Any) -> Markup:
    """Call the macro `name`, written as ``"template.macro"``, from the templates directory."""
    html: Markup = _load_macro(name)(*args, **kwargs)
    return html


@cache
def render_stylesheet() -> Markup:
    """Return the `<style>` element that every page starts with."""
    return render_macro("blocks.stylesheet", Markup(files(__package__).joinpath("style.css").read_text("utf-8")))
