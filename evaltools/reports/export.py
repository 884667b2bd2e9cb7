"""Export of an executed notebook as one HTML file that loads no resources and runs only its own script."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from typing import Any

from markupsafe import Markup
from nbformat import NotebookNode

from evaltools.views.templating import render_macro, render_stylesheet

_SCRIPT_FILENAMES = ("search.js", "case_data.js", "case_list.js")
_WIDGET_VIEW_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
_WIDGET_STATE_MIME_TYPE = "application/vnd.jupyter.widget-state+json"

WidgetStates = Mapping[str, Any]
"""The saved state of each widget of a notebook, by model id."""


def _read_resource(filename: str) -> str:
    return files(__package__).joinpath(filename).read_text(encoding="utf-8")


def render_html_document(
    title: str, sections: Iterable[Markup], show_title: bool = True, has_index: bool = False
) -> bytes:
    """Return a complete HTML document that contains `sections` and, if `has_index`, a link to index.html."""
    script = "".join(map(_read_resource, _SCRIPT_FILENAMES))
    document = render_macro(
        "report.document",
        title=title,
        show_title=show_title,
        sections=sections,
        style=render_stylesheet(),
        page_css=Markup(_read_resource("page.css")),
        has_index=has_index,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return document.encode(errors="replace")


def find_notebook_title(notebook: NotebookNode) -> str | None:
    """Return the level 1 heading that starts a Markdown cell, if there is one."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and cell.source.startswith("# "):
            return str(cell.source.splitlines()[0].removeprefix("# "))
    return None


def export_notebook_html(
    notebook: NotebookNode, title: str, include_code: bool, case_list: Markup, has_index: bool
) -> bytes:
    """Return the notebook's Markdown and outputs as an HTML document, with its source code if `include_code`."""
    widget_states = notebook.metadata.get("widgets", {}).get(_WIDGET_STATE_MIME_TYPE, {}).get("state", {})
    sections = [section for cell in notebook.cells for section in _render_cell(cell, include_code, widget_states)]
    return render_html_document(title, [*sections, case_list], find_notebook_title(notebook) is None, has_index)


def _render_cell(cell: NotebookNode, include_code: bool, widget_states: WidgetStates) -> Iterator[Markup]:
    if cell.cell_type == "markdown":
        yield _render_markdown(cell.source)
    elif cell.cell_type == "code":
        if include_code and cell.source.strip():
            yield render_macro("report.source_code", cell.source)
        yield from (_render_output(output, widget_states) for output in cell.outputs)


def _render_markdown(source: str) -> Markup:
    from nbconvert.filters import markdown2html_mistune

    # A link to a notebook in the same directory becomes a link to its exported page.
    html = re.sub(r'(href="[\w.-]+)\.ipynb"', r'\1.html"', markdown2html_mistune(source))
    return render_macro("report.markdown", Markup(html))


def _render_widget(model_id: str, widget_states: WidgetStates) -> Markup:
    """Render the outputs that an Output widget captured, also within containers. Controls need a kernel."""
    state = widget_states.get(model_id, {}).get("state", {})
    # Without this model, the recursion ends even if a widget is displayed within itself.
    other_states = {key: value for key, value in widget_states.items() if key != model_id}
    return Markup().join(
        [
            *(_render_output(output, other_states) for output in state.get("outputs", [])),
            *(_render_widget(child.removeprefix("IPY_MODEL_"), other_states) for child in state.get("children", [])),
        ]
    )


def _render_output(output: Mapping[str, Any], widget_states: WidgetStates) -> Markup:
    """Render the richest static representation of a cell output."""
    bundle = output.get("data", {})
    if "text/html" in bundle:
        # Each page starts with the stylesheet, which the document contains once.
        html = Markup(bundle["text/html"].replace(render_stylesheet(), ""))
        is_page = bundle["text/html"].startswith(render_stylesheet())
        return html if is_page else render_macro("report.external_output", html)
    if "image/svg+xml" in bundle:
        bundle = {"image/svg+xml": base64.b64encode(bundle["image/svg+xml"].encode()).decode()}
    for mime_type in ("image/svg+xml", "image/png", "image/jpeg"):
        if mime_type in bundle:
            return render_macro("report.image", mime_type, bundle[mime_type])
    if "text/markdown" in bundle:
        return _render_markdown(bundle["text/markdown"])
    if _WIDGET_VIEW_MIME_TYPE in bundle:
        return _render_widget(bundle[_WIDGET_VIEW_MIME_TYPE]["model_id"], widget_states)
    text = output.get("text") or bundle.get("text/plain") or "\n".join(output.get("traceback", []))
    # Remove ANSI escape sequences, and every state of a progress bar but the last.
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]|^.*\r(?!\n|$)", "", text, flags=re.MULTILINE)
    return render_macro("report.text_output", text) if text.strip() else Markup()
