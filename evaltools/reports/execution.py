"""Notebook execution with papermill."""

from collections.abc import Callable, Mapping
from typing import Any

import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from evaltools.errors import InputError, RunAborted
from evaltools.reports.kernel import Kernel

CELL_TIMEOUT_SECONDS = 3_600
STARTUP_TIMEOUT_SECONDS = 300


def execute_notebook(
    notebook: NotebookNode,
    name: str,
    parameters: Mapping[str, Any],
    kernel: Kernel,
    on_cell_start: Callable[[], object],
) -> NotebookNode:
    """Return a copy of `notebook` that was executed in `kernel`. `name` identifies it in errors."""
    try:
        executed_notebook: NotebookNode = papermill.execute_notebook(
            notebook,
            None,
            dict(parameters),
            kernel_name="python3",
            language="python",
            progress_bar=False,
            request_save_on_cell_execute=False,
            start_timeout=STARTUP_TIMEOUT_SECONDS,
            execution_timeout=CELL_TIMEOUT_SECONDS,
            km=kernel,
            on_cell_start=lambda **_: on_cell_start(),
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(error.evalue) from None
        raise RunAborted(f"{name} failed with {error.ename}: {error.evalue}\nin the cell:\n{error.source}") from None
    except (CellTimeoutError, DeadKernelError) as error:
        raise RunAborted(f"{name} did not finish: {error}") from None
    # papermill records its input there, which is the whole notebook.
    executed_notebook.metadata.papermill.pop("input_path", None)
    return executed_notebook
