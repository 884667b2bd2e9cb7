"""Helpers for the lesson notebooks: exercise checks, computed sentences and table formatting."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.views.blocks import Banner, Page, Text

__all__ = ["check", "readable_tables", "say"]


@dataclass(frozen=True, repr=False)
class Progress(DisplayMixin):
    """The number of an exercise's steps that pass before the first that fails, with that step's hint and error."""

    completed_count: int
    step_count: int
    hint: str = ""
    error: str = ""

    view: ClassVar[str] = "lessons.render_progress"

    @property
    def solved(self) -> bool:
        return self.completed_count == self.step_count


def check(steps: Mapping[str, Callable[[], object]]) -> Progress:
    """Evaluate the steps of an exercise in order, up to the first that fails.

    An exception counts as a failed step, so a lesson with unfinished code still runs to its end.

    Parameters
    ----------
    steps : mapping of str to callable
        For each step, its hint and a function of no arguments that returns whether the step is complete.

    Returns
    -------
    Progress
        Displays the hint of the first failed step. `solved` is True if there is none.

    Examples
    --------
    >>> check({"Return a positive number.": lambda: 1 > 0}).solved
    True
    """
    if not steps:
        raise InputError("steps is empty, so the exercise would always be solved; pass a hint and a test per step")
    for step_index, (hint, is_complete) in enumerate(steps.items()):
        try:
            if not is_complete():
                return Progress(step_index, len(steps), hint)
        except Exception as error:
            return Progress(step_index, len(steps), hint, f"{type(error).__name__}: {error}")
    return Progress(len(steps), len(steps))


def render_progress(progress: Progress) -> Page:
    if progress.solved:
        return Page(Banner("Solved", "Your answer passes every step of the check.", "good"))
    return Page(
        Banner("Not yet", f"Step {progress.completed_count + 1} of {progress.step_count} fails.", "unsure"),
        Text(progress.hint),
        Text(f"Trying it raised {progress.error}") if progress.error else None,
    )


def say(sentence: str) -> Page:
    """Display a computed sentence as a paragraph, which wraps, unlike the output of `print`.

    Parameters
    ----------
    sentence : str
        Plain text, in which backticks delimit code.

    Returns
    -------
    Page
    """
    return Page(Text(sentence))


def readable_tables() -> None:
    """Configure polars to display long strings and three decimals, without shapes and data types."""
    pl.Config.set_fmt_str_lengths(200).set_fmt_table_cell_list_len(10).set_tbl_rows(25).set_float_precision(3)
    pl.Config.set_tbl_cols(12).set_tbl_hide_column_data_types(True).set_tbl_hide_dataframe_shape(True)
