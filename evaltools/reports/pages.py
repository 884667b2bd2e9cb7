"""Loading a notebook, executing it, and writing its page."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from markupsafe import Markup
from nbformat import NotebookNode

from evaltools.files import stage_directory, write_file_atomically
from evaltools.reports import embedding, notebooks
from evaltools.reports.execution import execute_notebook
from evaltools.reports.export import export_notebook_html
from evaltools.reports.kernel import Kernel, start_kernel


class NotebookSource(NamedTuple):
    name: str
    content: NotebookNode
    working_directory: Path
    is_lesson: bool = False


def load_notebook(notebook: str | Path) -> NotebookSource:
    """Read a notebook. A user's runs in its own directory, as in Jupyter, and a bundled one in the current one."""
    path = notebooks.locate_notebook(notebook)
    working_directory = path.absolute().parent if str(notebook).endswith(".ipynb") else Path.cwd()
    return NotebookSource(
        path.stem, notebooks.read_notebook(path), working_directory, path.absolute().parent.name == "lessons"
    )


def execute_and_export(
    source: NotebookSource,
    parameters: Mapping[str, Any],
    title: str,
    on_cell_start: Callable[[], object],
    include_code: bool = False,
    has_index: bool = False,
    href_by_filename: Mapping[str, str] | None = None,
    kernel: Kernel | None = None,
) -> dict[str, bytes]:
    """Return the executed notebook and its HTML page, by filename. If `kernel` is None, a new one is started."""
    parameters = notebooks.validate_parameters(source.content, source.name, parameters)
    # A lesson's text refers to the cases that its cells display, so they are not replaced by the full list.
    content = source.content if source.is_lesson else embedding.append_case_list_cell(source.content)
    with nullcontext(kernel) if kernel else start_kernel(source.working_directory) as running_kernel:
        executed_notebook = execute_notebook(content, source.name, parameters, running_kernel, on_cell_start)
    case_data = None if source.is_lesson else embedding.pop_case_list_data(executed_notebook)
    case_list = embedding.render_case_list(case_data, href_by_filename or {}) if case_data else Markup()
    return {
        f"{source.name}.executed.ipynb": nbformat.writes(executed_notebook).encode(errors="replace"),
        f"{source.name}.html": export_notebook_html(executed_notebook, title, include_code, case_list, has_index),
    }


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write each file atomically. A new directory appears only once it is complete."""
    if directory.exists():
        for filename, content in files.items():
            write_file_atomically(directory / filename, content)
    else:
        with stage_directory(directory) as staging_directory:
            write_files(staging_directory, files)
