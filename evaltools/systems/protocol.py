"""The contract between a system and the runner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from evaltools.tables import Row
from evaltools.tables.schema import is_answer_key


class Transient(Exception):
    """A retryable failure. Raise it in a function system to have the request retried with backoff.

    Parameters
    ----------
    message : str
        Stored in the `error` column of the failed attempt.
    retry_after : float, optional
        Seconds for which all requests pause. By default this request alone backs off exponentially.
    usage : dict, optional
        `input_tokens` and `output_tokens` of the failed attempt, if it was billed.
    """

    def __init__(self, message: str, retry_after: float | None = None, usage: Row | None = None) -> None:
        super().__init__(message)
        self.retry_after, self.usage = retry_after, usage or {}


class UnreachableError(Transient):
    """A connection failure. It aborts the run when retries are exhausted, because it affects every case."""


class RequestRejected(Exception):
    """A failure that a retry cannot fix. It is the case's error, unless many consecutive cases get the same one."""

    def __init__(self, message: str, is_case_specific: bool = False) -> None:
        super().__init__(message)
        self.is_case_specific = is_case_specific
        self.output_columns: Row = {}


@dataclass(frozen=True)
class ConcurrencyConfig:
    """The number of concurrent requests, and the timeout of each in seconds."""

    concurrency: int = 1
    timeout: float | None = None
    is_batched: bool = False
    """Whether requests run in batches. They are then sorted by text, and have no individual latency."""


REMOTE_TIMEOUT_SECONDS = 600
REMOTE_CONCURRENCY_CONFIG = ConcurrencyConfig(concurrency=16, timeout=REMOTE_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Session:
    """An open connection to a system."""

    send_request: Callable[[Any, int], Awaitable[Row]]
    """Make one attempt at a request and sample index.

    Return an outputs row, or raise `Transient`, `RequestRejected` or `RunAborted`.
    """
    parameter_overrides: Row = field(default_factory=dict)
    """The replacement value of each default setting that the server rejected."""


class System(ABC):
    """The base class of systems under evaluation.

    A system makes single attempts; the runner handles retries, timeouts and storage. `generate` also accepts a plain
    function, so a subclass is rarely needed.
    """

    @property
    @abstractmethod
    def settings(self) -> Row:
        """Every setting that can change an output, as flat manifest entries without secrets."""

    @property
    def environment(self) -> Row:
        """Manifest entries that may differ between two calls on one run directory."""
        return {}

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages whose versions are recorded in the manifest."""
        return ()

    @property
    @abstractmethod
    def concurrency_config(self) -> ConcurrencyConfig:
        """The default concurrency and timeout."""

    @property
    def batch_provider(self) -> System | None:
        """The hosted system whose batch service accepts this system's requests, if there is one."""
        return None

    @abstractmethod
    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns on which an output depends, given the `columns` of the cases."""

    @abstractmethod
    def validate_cases(self, cases: Sequence[Row], samples: int) -> None:
        """Raise InputError if a request cannot be built for one of `cases`."""

    def require_ready(self) -> None:  # noqa: B027
        """Raise InputError if no request can be sent, as when the API key is missing. Skipped for a complete run."""

    @abstractmethod
    def build_request(self, case: Row) -> Any:
        """Return the argument of `Session.send_request` for `case`."""

    @abstractmethod
    def open_session(
        self, config: ConcurrencyConfig, negotiated_parameters: Row | None
    ) -> AbstractAsyncContextManager[Session]:
        """Open a session.

        `negotiated_parameters` is the `Session.parameter_overrides` of the stored outputs, or None if there are none.
        """


def is_hidden_column(column: str) -> bool:
    """Return whether `column` is part of the answer key, also with the `original_` prefix that a rename adds."""
    return is_answer_key(column.removeprefix("original_"))


def parse_token_count(value: Any) -> int | None:
    """Return `value` if it is a valid token count, else None. An invalid count would make the run unreadable."""
    return value if type(value) is int and 0 <= value < 10**12 else None
