"""A progress bar whose steps are the cells of notebooks, and the work before them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from nbformat import NotebookNode

from evaltools.progress import show_progress, track_progress

_ADDED_CELL_COUNT = 2  # the injected parameters and the case list


@contextmanager
def track_cells(
    notebooks: Iterable[NotebookNode], title: str, other_step_count: int = 0
) -> Iterator[Callable[[], object]]:
    """Yield a function to call at the start of each cell of `notebooks`, and of `other_step_count` further steps."""
    step_count = other_step_count + sum(len(notebook.cells) + _ADDED_CELL_COUNT for notebook in notebooks)
    steps = (step for step in track_progress(range(step_count), step_count, title))
    with show_progress(title), closing(steps):  # `show_progress` redraws the line during a long step
        yield lambda: next(steps, None)
