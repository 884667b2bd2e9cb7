"""A run's progress bar: a widget in a notebook, and a line on stderr elsewhere."""

from typing import Any

from evaltools.progress import is_interactive
from evaltools.systems.attempts import Attempt
from evaltools.systems.budget import Budget
from evaltools.tables.schema import ANSWERED_STATUSES

_BAR_FORMAT = "{desc}{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} done{postfix}, {remaining} left"


class ProgressBar:
    """If `is_enabled` is None, the bar is shown in a notebook or a terminal."""

    def __init__(self, total_count: int, completed_count: int, budget: Budget, is_enabled: bool | None) -> None:
        self.total_count, self._budget = total_count, budget
        self._error_count = self._retry_count = 0
        self._bar: Any = None
        if is_interactive() if is_enabled is None else is_enabled:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=total_count,
                initial=completed_count,
                postfix=self._format_postfix(),
                bar_format=_BAR_FORMAT,
                smoothing=0,  # estimates the remaining time from the mean speed, because batches finish in bursts
                miniters=0,
                mininterval=0.1 if is_interactive() else 10,
            )

    def _format_postfix(self) -> str:
        cost = "" if self._budget.total_cost is None else f", spent {self._budget.total_cost:,.4f}"
        return f"{self._error_count:,} errors, {self._retry_count:,} retries{cost}"

    def add_attempt(self, attempt: Attempt) -> None:
        if self._bar is not None:
            self._retry_count += not attempt.is_final
            self._error_count += attempt.is_final and attempt.row["status"] not in ANSWERED_STATUSES
            self._bar.set_postfix_str(self._format_postfix(), refresh=False)
            self._bar.update(attempt.is_final)

    def show_status(self, text: str) -> None:
        if self._bar is not None:
            self._bar.set_description(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
