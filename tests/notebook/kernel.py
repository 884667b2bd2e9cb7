"""Executes a bundled notebook in this process, with parameters injected as papermill's command line injects them."""

import ast
import linecache

from papermill.cli import _resolve_type
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from tests.conftest import ROOT


def list_cell_sources(name, **parameters):
    """Return the code cells of the notebook `name`, with each parameter passed as by `-p NAME TEXT`."""
    notebook = load_notebook_node(str(ROOT / "notebooks" / f"{name}.ipynb"))
    if parameters:
        values = {key: _resolve_type(str(text)) for key, text in parameters.items()}
        notebook = parameterize_notebook(notebook, values)
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def execute_cell(source, namespace, filename):
    """Execute a cell, and return the value of its last expression, as a kernel would display it."""
    # A function scorer's signature is made from its source.
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    namespace.setdefault("In", []).append(source)
    tree = ast.parse(source)
    last_expression = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, filename, "exec"), namespace)
    return last_expression and eval(compile(ast.Expression(last_expression.value), filename, "eval"), namespace)


def execute_notebook(name, stop_after="\0", **parameters):
    """Execute the cells up to the first that contains `stop_after`, and return the namespace and the cells' values."""
    namespace, values = {"__name__": "__main__"}, []
    for index, source in enumerate(list_cell_sources(name, **parameters)):
        values.append(execute_cell(source, namespace, f"<{name} {index}>"))
        if stop_after in source:
            break
    return namespace, [value for value in values if value is not None]
