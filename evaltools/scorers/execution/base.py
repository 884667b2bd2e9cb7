"""The base class of the scorers that execute an output, and the conversion of an outcome to a score."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from evaltools.sandbox.jobs import ExecutionOutcome
from evaltools.scorers.base import Scorer
from evaltools.scorers.score import Score, UnscorableError

EXECUTION_COUNT_NAMES = ("compiles", "runs", "has_reference", "copies", "program")
"""The fields of a score's `counts`. `program` is a hash that ignores layout and comments."""
REASON_PREFIX_BY_OUTCOME = {
    "syntax": "syntax error",
    "error": "runtime error",
    "failed": "failed test",
    "timeout": "timeout",
    "memory": "out of memory",
    "output": "too much output",
    "exited": "exited",
    "killed": "killed",
}

NO_CODE_OUTCOME = ExecutionOutcome("syntax", "the answer holds no code")
_MAX_PORTABLE_LIMITS = {"timeout": 120, "memory_mb": 8_192, "processes": 128, "file_mb": 1_024, "output_mb": 1_024}
"""The highest limits that a run directory, which may be untrusted, can request."""


@dataclass(frozen=True, kw_only=True)
class ExecutionScorer(Scorer):
    """Base class of the scorers that execute an output in the sandbox.

    Parameters
    ----------
    timeout : float, default 5.0
        Time limit for one program or query, in seconds. Time spent waiting for a CPU is excluded.
    memory_mb : int, default 1024
        Address space limit of each process, in MB.
    trusted : bool, default False
        Execute without the sandbox. Use it only for outputs that you trust.
    """

    timeout: Annotated[float, Interval(ge=0.01, le=86_400)] = 5.0
    memory_mb: Annotated[int, Interval(ge=64, le=1 << 30)] = 1024
    trusted: bool = False

    is_thread_safe: ClassVar[bool] = False  # each batch already has a sandbox on every core

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(timeout=float(self.timeout))

    @property
    def is_portable(self) -> bool:
        """A run directory can neither disable the sandbox nor exceed `_MAX_PORTABLE_LIMITS`."""
        params = self.params
        return not self.trusted and all(params.get(name, 0) <= limit for name, limit in _MAX_PORTABLE_LIMITS.items())

    def get_signature_params(self) -> dict[str, Any]:
        return super().get_signature_params() | {"trusted": self.trusted or None}


def compute_job_key(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def build_execution_score(
    outcome: ExecutionOutcome, reason: str, canonical_code: str, canonical_references: list[str]
) -> Score | UnscorableError:
    """Convert `outcome` to a score. `canonical_code` has no layout or comments; `reason` applies to a failure."""
    if outcome.kind in ("broken", "lost"):
        return UnscorableError(outcome.detail)
    passed = outcome.kind == "passed"
    counts = [
        outcome.kind != "syntax",
        outcome.kind in ("passed", "failed"),
        bool(canonical_references),
        bool(canonical_code) and canonical_code in canonical_references,
        int(compute_job_key(canonical_code)[:12], 16),  # 48 bits, which a float holds exactly
    ]
    return Score(float(passed), passed, None if passed else reason, counts=[*map(float, counts)])
