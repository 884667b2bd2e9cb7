"""Executing several notebooks into one directory, with an index page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evaltools.files import StrPath
from evaltools.reports import notebooks
from evaltools.reports.export import find_notebook_title, render_html_document
from evaltools.reports.pages import execute_and_export, load_notebook, write_files
from evaltools.reports.progress import track_cells
from evaltools.tables.output_paths import check_output_directory
from evaltools.views.templating import render_macro


class _IndexLink(NamedTuple):
    name: str
    title: str
    detail: str


def run_notebooks(jobs: Sequence[tuple[str | Path, Mapping[str, Any]]], to: StrPath, code: bool = False) -> Path:
    """Execute notebooks with parameters, and export each as an HTML page.

    Parameters
    ----------
    jobs : sequence of (notebook, parameters)
        Each notebook is a path that ends in .ipynb, or the name of a bundled notebook such as ``"slice"``.
    to : path
        The output directory, for the pages and the executed notebooks.
    code : bool, default False
        Include the source of code cells in the pages.

    Returns
    -------
    Path
        The page of a single job, or an index page that links to several.

    Raises
    ------
    InputError
        If a notebook or a parameter is invalid. All jobs are validated before the first one runs.
    RunAborted
        If a notebook cell raises another error or times out.
    """
    check_output_directory(to)
    loaded_jobs = [(load_notebook(notebook), parameters) for notebook, parameters in jobs]
    for source, parameters in loaded_jobs:
        notebooks.validate_parameters(source.content, source.name, parameters)
    name_counts = Counter(source.name for source, _ in loaded_jobs)
    output_directory, has_index = Path(to).expanduser().absolute(), len(loaded_jobs) != 1
    links_by_section: dict[str, list[_IndexLink]] = {"Reports": [], "Lessons": []}
    with track_cells([source.content for source, _ in loaded_jobs], "Running notebooks") as advance_progress:
        for job_number, (source, parameters) in enumerate(loaded_jobs, 1):
            is_unique = name_counts[source.name] == 1 and not (has_index and source.name == "index")
            name = source.name if is_unique else f"{source.name}-{job_number}"
            title = find_notebook_title(source.content) or source.name
            files = execute_and_export(source._replace(name=name), parameters, title, advance_progress, code, has_index)
            write_files(output_directory, files)
            if not has_index:
                return output_directory / f"{name}.html"
            detail = ", ".join(f"{key} = {value}" for key, value in parameters.items()) or source.name
            links_by_section["Lessons" if source.is_lesson else "Reports"].append(_IndexLink(name, title, detail))
    index = render_html_document("All pages", [render_macro("report.index", links_by_section)])
    write_files(output_directory, {"index.html": index})
    return output_directory / "index.html"
