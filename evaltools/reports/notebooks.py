"""Reading and merging notebooks, and validating their parameters before execution."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from evaltools.errors import InputError, make_unknown_name_error
from evaltools.example import HOME
from evaltools.files import read_text
from evaltools.notebook.parameters import convert_parameter
from evaltools.tables import Source
from evaltools.tables.loaders import load_raw_table

SECTION_TAGS = ("load", "verdict", "slices", "flips", "failures", "provenance")
"""The cell tags that order a merged report. A cell tagged `alone` is omitted when several notebooks are merged."""


def locate_notebook(name: str | Path) -> Path:
    """Return the path of `name`, which is a path that ends in .ipynb or the name of a bundled notebook."""
    bundled_paths = {
        path.stem: path for path in (HOME / "notebooks").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts
    }
    if str(name).endswith(".ipynb"):
        return Path(name).expanduser()
    if str(name) not in bundled_paths:
        raise make_unknown_name_error("notebook", name, bundled_paths)
    return bundled_paths[str(name)]


def read_notebook(name: str | Path) -> NotebookNode:
    path = locate_notebook(name)
    text = read_text(path)
    try:
        notebook: NotebookNode = nbformat.reads(text, as_version=4)
    except Exception as error:
        raise InputError(f"{path} is not a notebook ({str(error)[:80]}); save it again from Jupyter") from None
    return notebook


def _get_tags(cell: NotebookNode) -> list[str]:
    return list(cell.metadata.get("tags", []))


def merge_notebooks(notebooks: Sequence[NotebookNode]) -> NotebookNode:
    """Merge the parameters and report sections of `notebooks`, so that one kernel executes them all."""
    cells = [
        cell
        for notebook in notebooks
        for cell in notebook.cells
        if len(notebooks) == 1 or "alone" not in _get_tags(cell)
    ]
    parameters = "\n".join(cell.source for cell in cells if "parameters" in _get_tags(cell))
    section_cells = [cell for section in SECTION_TAGS for cell in cells if section in _get_tags(cell)]
    parameters_cell = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    for index, cell in enumerate([parameters_cell, *section_cells]):
        cell["id"] = f"cell-{index}"
    merged_notebook: NotebookNode = nbformat.v4.new_notebook(metadata=notebooks[0].metadata)
    merged_notebook.cells = [parameters_cell, *section_cells]
    return merged_notebook


def get_default_parameters(notebook: NotebookNode, name: str) -> dict[str, Any]:
    """Return the literal values that are assigned in the cell tagged `parameters`."""
    defaults = {}
    for cell in (cell for cell in notebook.cells if "parameters" in _get_tags(cell)):
        try:
            for statement in ast.parse(cell.source).body:
                if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                    defaults[ast.unparse(target)] = ast.literal_eval(statement.value)
        except (SyntaxError, ValueError):
            raise InputError(
                f"{name}: the parameters cell may contain only literals, since a value derived there would keep "
                "its default; move the rest to the next cell"
            ) from None
    return defaults


def validate_parameters(notebook: NotebookNode, name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `parameters` to the types of their defaults, and reject unknown names, of which papermill only warns."""
    defaults = get_default_parameters(notebook, name)
    if parameters and not defaults:
        raise InputError(f'{name} takes no parameters; put them in a cell and give it the tag "parameters"')
    if unknown_names := [key for key in parameters if key not in defaults]:
        raise make_unknown_name_error(f"parameter of {name},", unknown_names[0], defaults)
    return {
        key: _convert_parameter(f"parameter {key} of {name}", value, defaults[key]) for key, value in parameters.items()
    }


def _convert_parameter(subject: str, value: Any, default: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if default is None or value is None:
        return value
    if isinstance(default, str):
        return str(value)
    if type(default) not in (bool, int, float, list, dict):
        return value
    try:
        return convert_parameter(subject, value, type(default))
    except InputError:
        raise InputError(f"{subject} must have the type of its default, {default!r}, got {value!r}") from None


def read_parameter_sets(source: Source) -> list[dict[str, Any]]:
    """Return a set of parameters for each row of a table. A blank cell keeps the default."""
    columns = load_raw_table(source, "parameters", []).columns
    rows = zip(*columns.values(), strict=True)
    return [{name: value for name, value in zip(columns, row, strict=True) if value not in (None, "")} for row in rows]
