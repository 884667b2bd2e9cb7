"""The on-disk cache of execution outcomes, so that no job runs twice."""

import hashlib
import os
import platform
import sqlite3
import sys
from collections.abc import Iterable
from dataclasses import astuple
from functools import cache
from pathlib import Path

from evaltools.cache import ColumnValues, SqliteCache
from evaltools.sandbox import bubblewrap
from evaltools.sandbox.jobs import ExecutionOutcome, ResourceLimits

_WRITE_BATCH_SIZE = 200
"""The number of outcomes buffered between two writes, which is the maximum that a crash can lose."""
_UNCACHED_KINDS = ("killed", "lost")
"""The host may have caused these outcomes, for example by running out of memory."""
_CACHE = SqliteCache(
    "execution.sqlite", "outcomes", key_columns=("recipe", "job"), value_columns=("kind", "detail", "line")
)


class ExecutionCache:
    """The outcomes for one set of limits, this interpreter and its currently installed packages."""

    def __init__(self, guest: str, limits: ResourceLimits, trusted: bool) -> None:
        directories = bubblewrap.list_package_directories()
        packages = [_list_packages(directory, Path(directory).stat().st_mtime_ns) for directory in directories]
        interpreter = [sys.version, platform.machine(), sqlite3.sqlite_version, packages]
        environment = repr([guest, limits, trusted, interpreter, _hash_sandbox_source()])
        self._key_prefix = hashlib.sha256(environment.encode()).hexdigest()[:32]
        self._buffer: dict[ColumnValues, ColumnValues] = {}

    def read_outcomes(self, job_keys: Iterable[str]) -> dict[str, ExecutionOutcome]:
        values = _CACHE.read_values((self._key_prefix, job_key) for job_key in job_keys)
        return {job_key: ExecutionOutcome(*value) for (_, job_key), value in values.items()}

    def add_outcome(self, job_key: str, outcome: ExecutionOutcome) -> None:
        if outcome.kind not in _UNCACHED_KINDS:
            self._buffer[self._key_prefix, job_key] = astuple(outcome)
        if len(self._buffer) >= _WRITE_BATCH_SIZE:
            self.close()

    def close(self) -> None:
        """Flush the buffered outcomes."""
        if self._buffer:
            _CACHE.write_values(self._buffer)
            self._buffer.clear()


@cache
def _list_packages(directory: str, mtime_ns: int) -> list[str]:
    """List package names and versions: a failed import must be retried once its package is installed."""
    return sorted(entry.name for entry in os.scandir(directory) if entry.name != "__pycache__")


@cache
def _hash_sandbox_source() -> str:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
