"""One transient progress line for work that lasts more than two seconds, in a notebook or a terminal."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
DELAY_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
_DEFAULT_COLUMN_COUNT = 80
_MIN_STEP_COUNT = 3
"""With fewer steps, a percentage says less than the progress of the tasks inside them."""


def is_interactive() -> bool:
    """Return whether this process runs in Jupyter or writes to a terminal."""
    if _get_kernel_shell() is not None:
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # `sys.stderr` is None, closed, or an adapter that only has `write`
        return False


def _get_kernel_shell() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules and "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


@dataclass(eq=False)
class _Task:
    title: str
    step_count: int | None
    completed_count: int = 0
    start_time: float = field(default_factory=time.monotonic)
    thread_id: int = field(default_factory=threading.get_ident)

    def format_line(self) -> str:
        from tqdm import tqdm

        elapsed_seconds = time.monotonic() - self.start_time
        title = "".join(character if character.isprintable() else " " for character in self.title)
        if not 0 < self.completed_count <= (self.step_count or 0):  # `step_count` can be an estimate
            return f"{title}: {tqdm.format_interval(elapsed_seconds)}"
        return str(
            tqdm.format_meter(
                self.completed_count,
                self.step_count,
                elapsed_seconds,
                prefix=title,
                bar_format="{desc} {percentage:3.0f}%|{bar:20}| {remaining} left",
            )
        )


class _ProgressLine:
    """Shows the innermost task that has lasted `DELAY_SECONDS`. Tasks may start and end on any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end an abandoned task while the line is drawn
        self._tasks: list[_Task] = []
        self._visible_task: _Task | None = None
        self._draw_time = 0.0
        self._display_handle: Any = None
        self._line_length = 0

    @contextmanager
    def run_task(self, task: _Task) -> Iterator[None]:
        self._tasks.append(task)
        try:
            yield
        finally:
            with self._lock:
                self._end_task(task)

    def _end_task(self, task: _Task) -> None:
        if task not in self._tasks:
            return
        # A traceback keeps an unfinished iteration alive, so it ends with the `show_progress` block that started it.
        inner_tasks = self._tasks[self._tasks.index(task) + 1 :] if task.step_count is None else []
        for ended_task in [task, *inner_tasks]:
            if ended_task.thread_id == task.thread_id:
                self._tasks.remove(ended_task)
        if self._visible_task is not None and self._visible_task not in self._tasks:
            self._write("")
            self._visible_task = None
        # The tasks in one `show_progress` block share a display, since each display leaves an empty output.
        if self._visible_task is None and all(other.step_count is not None for other in self._tasks):
            self._display_handle = None

    def draw(self, outer_task: _Task) -> None:
        now = time.monotonic()
        if now - outer_task.start_time < DELAY_SECONDS or now - self._draw_time < _REDRAW_SECONDS:
            return
        with self._lock:
            if outer_task in self._tasks:
                task = next(task for task in self._tasks[::-1] if now - task.start_time >= DELAY_SECONDS)
                self._visible_task, self._draw_time = task, now
                self._write(task.format_line())

    def _write(self, text: str) -> None:
        if _get_kernel_shell() is None:
            with suppress(OSError):  # closing the terminal must not fail a background job
                text = text[: (os.get_terminal_size(sys.stderr.fileno()).columns or _DEFAULT_COLUMN_COUNT) - 1]
                print(f"\r{text:{self._line_length}}", end="" if text else "\r", file=sys.stderr, flush=True)
                self._line_length = len(text)
            return
        from IPython.display import display

        # Unlike a widget or a stream, an emptied display leaves nothing in a saved notebook.
        bundle = {"text/plain": text}
        if self._display_handle is None:
            self._display_handle = display(bundle, raw=True, display_id=True)
        else:
            self._display_handle.update(bundle, raw=True)


_LINE = _ProgressLine()


def track_progress(results: Iterable[T], total: int, title: str) -> Iterable[T]:
    """Return `results`, which has `total` items, and show the share that has been consumed."""

    def iterate_results() -> Iterator[T]:
        with _LINE.run_task(task := _Task(title, total)):
            for result in results:
                yield result
                task.completed_count += 1
                _LINE.draw(task)

    return iterate_results() if total >= _MIN_STEP_COUNT and is_interactive() else results


@contextmanager
def show_progress(title: str) -> Iterator[None]:
    """Show `title` and the elapsed time, or the progress of a task inside. It can also decorate a function."""
    if not is_interactive():
        yield
        return
    task, is_finished = _Task(title, None), threading.Event()

    def redraw_line() -> None:
        while not is_finished.wait(_REDRAW_SECONDS):
            _LINE.draw(task)

    # The context tells the kernel which cell the line belongs to.
    thread = threading.Thread(target=copy_context().run, args=(redraw_line,), daemon=True)
    with _LINE.run_task(task):
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()
