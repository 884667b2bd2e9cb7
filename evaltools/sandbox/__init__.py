"""Execution of generated programs and queries inside bubblewrap. `guest/` is the part that runs inside."""

from evaltools.sandbox.jobs import ExecutionJob, ExecutionOutcome, ResourceLimits
from evaltools.sandbox.pool import execute_jobs, require

__all__ = ["ExecutionJob", "ExecutionOutcome", "ResourceLimits", "execute_jobs", "require"]
