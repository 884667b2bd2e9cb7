"""The inputs and outputs of the sandbox."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ResourceLimits:
    """The limits of one job.

    Parameters
    ----------
    timeout : float, default 5.0
        Time limit in seconds.
    memory_mb : int, default 1024
        Address space limit of each process, in MB.
    processes : int, default 16
        Maximum number of processes and threads.
    file_mb : int, default 64
        Maximum size of written files, in MB.
    output_mb : int, default 16
        Maximum size of printed output, in MB.
    """

    timeout: float = 5.0
    memory_mb: int = 1024
    processes: int = 16
    file_mb: int = 64
    output_mb: int = 16


@dataclass(frozen=True, eq=False)
class ExecutionJob:
    """One program or query to execute.

    Parameters
    ----------
    key : str
        Cache key: a hash of everything that the outcome depends on, except the limits and the interpreter.
    arguments : dict
        Keyword arguments of the guest module's ``run_job``.
    database : Path, optional
        A file to mount read-only and pass as the ``database`` argument.
    """

    key: str

    arguments: dict[str, Any]
    database: Path | None = None


@dataclass(frozen=True)
class ExecutionOutcome:
    """The result of one job.

    Attributes
    ----------
    kind : str
        ``passed``, ``failed``, ``syntax``, ``error``, ``timeout``, ``memory``, ``output``, ``exited`` or ``killed``
        if the job caused it; ``broken`` for an invalid case; ``lost`` for a sandbox failure.
    detail : str
        The error message, if any.
    line : int
        The line of the tests that was running, or 0.
    """

    kind: str
    detail: str = ""
    line: int = 0
