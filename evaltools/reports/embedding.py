"""The transfer of the full case list from a report's kernel to its exported page."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import nbformat
from markupsafe import Markup
from nbformat import NotebookNode

from evaltools.reports import case_list
from evaltools.text.figures import format_count
from evaltools.views.case_filters import record_case_sources
from evaltools.views.templating import render_macro

_MIME_TYPE = "application/vnd.evaltools.cases+json"
_CELL_ID = "evaltools-case-list"
_CELL_SOURCE = f"__import__({__name__!r}, fromlist=['']).publish_case_list()"


class _Omission(NamedTuple):
    """The cases of one group that are not embedded, and the file that contains them."""

    text: str
    filename: str
    href: str | None


def publish_case_list() -> None:
    """Display the data for the views that this kernel has rendered."""
    from IPython.display import publish_display_data

    if data := case_list.build_case_list_data(record_case_sources()):
        publish_display_data({_MIME_TYPE: data})


def append_case_list_cell(notebook: NotebookNode) -> NotebookNode:
    """Return a copy of `notebook` whose last cell publishes the case list."""
    cell = nbformat.v4.new_code_cell(_CELL_SOURCE, id=_CELL_ID)
    return NotebookNode(notebook | {"cells": [*notebook.cells, cell]})


def pop_case_list_data(notebook: NotebookNode) -> dict[str, Any] | None:
    """Remove the cell of `append_case_list_cell` from the executed `notebook`, and return its data, if any."""
    bundles = [output.get("data", {}) for output in notebook.cells.pop().outputs]
    return next((bundle[_MIME_TYPE] for bundle in bundles if _MIME_TYPE in bundle), None)


def render_case_list(data: Mapping[str, Any], href_by_filename: Mapping[str, str]) -> Markup:
    """Render the controls and the compressed data. `href_by_filename` locates the run's files from the page."""
    omissions = [
        _describe_omission(group, href_by_filename)
        for group in data["groups"]
        if group["embedded_count"] < group["total_count"]
    ]
    limit_note = (
        f"A page holds at most {format_count(case_list.MAX_CASE_COUNT, 'case')} and "
        f"{case_list.MAX_DECOMPRESSED_BYTES / 1e6:g} MB of text. It takes flips until the compressed cases reach "
        f"{case_list.MAX_BYTES_WITH_FLIPS / 1e6:g} MB, other failures until "
        f"{case_list.MAX_BYTES_WITH_FAILURES / 1e6:g} MB, and cases that pass until "
        f"{case_list.MAX_BYTES_WITH_PASSING_CASES / 1e6:g} MB."
    )
    return render_macro("report.case_list", data["index"], data["chunks"], omissions, limit_note)


def _describe_omission(group: Mapping[str, Any], href_by_filename: Mapping[str, str]) -> _Omission:
    filename = "failures.jsonl"
    if group["name"] in case_list.FLIP_GROUPS:
        filename = "flips.jsonl"
    elif group["name"] in (*case_list.PASSING_GROUPS, "unscored"):
        filename = "raw_outputs.jsonl"
    omitted_count = format_count(group["total_count"] - group["embedded_count"])
    text = f'{omitted_count} of the {format_count(group["total_count"], "case")} under "{group["name"]}"'
    return _Omission(text, filename, href_by_filename.get(filename))
