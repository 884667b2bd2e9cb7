"""`Scored`, the result of `score`: a `ScoreTable` with its report, storage and display."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from evaltools.display import DisplayMixin
from evaltools.files import StrPath
from evaltools.progress import show_progress
from evaltools.scoring.aggregation import compute_slice_rates
from evaltools.scoring.sample_metrics import estimate_pass_at_k
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.storage import save_scores
from evaltools.scoring.summary import build_report
from evaltools.stats import Estimate


@dataclass(frozen=True, repr=False, eq=False)
class Scored(ScoreTable, DisplayMixin):
    """Cases, their outputs and their scores, as returned by `score` and `load`.

    Attributes
    ----------
    cases, outputs : polars.DataFrame
        The parsed tables, sorted by id.
    scores : polars.DataFrame
        ``id, sample, scorer, value, passed, reason``.
    verdicts : polars.DataFrame
        ``id, sample, capability, outcome``.
    answers : polars.DataFrame
        Every output with its outcome, its input and the checks that it did not pass.
    failures : polars.DataFrame
        The rows of failures.jsonl: one for each case that did not pass.
    tally : polars.DataFrame
        ``passes``, ``samples`` and their ratio ``share`` for each checked case.
    report : dict
        The content of report.json.
    dataset_version, scorer_version : str
        Hashes of the cases and of the scorer signatures.
    run : Run or None
        The run that was scored; None for plain tables.
    """

    view: ClassVar[str] = "scored.overview"

    @cached_property
    @show_progress("Summarizing")
    def report(self) -> dict[str, Any]:
        """The content of report.json."""
        report = build_report(self)
        if self.sampling_design is None:
            return report
        rates = [rate for rate in report["capabilities"].values() if rate["n"]]
        macro = {key: sum(rate[key] for rate in rates) / len(rates) if rates else None for key in report["macro"]}
        return report | {"macro": macro, "early_stopping": {"suite_cases": self.sampling_design.case_count}}

    def chart(self, by: str | Sequence[str] = "capability") -> Any:
        """Plot the pass rate of each slice.

        Parameters
        ----------
        by : str or sequence of str, default "capability"
            Case columns that define the slices.

        Returns
        -------
        altair.Chart
        """
        return self._resolve_view("scored.chart")(self, by)

    def slices(self, by: str | Sequence[str] = "capability") -> pl.DataFrame:
        """Compute the pass rate of each slice, with a 95% interval.

        Parameters
        ----------
        by : str or sequence of str, default "capability"
            Case columns that define the slices. A case with a list is in the slice of each item.

        Returns
        -------
        polars.DataFrame
            The `by` columns, then ``n, passed, rate, low, high``.
        """
        return compute_slice_rates(self.cases, self.tally, by)

    def pass_at_k(self, k: int) -> Estimate:
        """Estimate the probability that at least one of `k` samples of a case passes.

        Parameters
        ----------
        k : int
            Number of samples drawn.

        Returns
        -------
        Estimate
            The mean over cases, with a 95% interval.

        Raises
        ------
        InputError
            If a checked case has fewer than `k` samples.
        """
        return estimate_pass_at_k(self, k)

    def pass_hat_k(self, k: int) -> Estimate:
        """Estimate pass^k, the probability that all of `k` samples of a case pass.

        Parameters
        ----------
        k : int
            Number of samples drawn.

        Returns
        -------
        Estimate
            The mean over cases, with a 95% interval.

        Raises
        ------
        InputError
            If a checked case has fewer than `k` samples.
        """
        return estimate_pass_at_k(self, k, "pass^")

    @show_progress("Saving")
    def save(self, folder: StrPath | None = None) -> Path:
        """Add these scores to a run directory as a new version, unless its latest version has the same scores.

        Parameters
        ----------
        folder : str or path, optional
            The run directory, created if necessary. Defaults to that of `run`.

        Returns
        -------
        pathlib.Path
            The version directory, such as ``runs/candidate/v1``.

        Raises
        ------
        InputError
            If `folder` holds other outputs, or is a frozen baseline.
        """
        return save_scores(self, self.report, folder)
