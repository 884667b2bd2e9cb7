"""The run directory, its manifest, and baselines."""

from evaltools.runs.run import Run, open_run

__all__ = ["Run", "open_run"]
