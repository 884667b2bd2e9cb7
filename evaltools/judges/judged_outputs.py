"""The data that judging produces, without the scorer contract or display."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from evaltools.judges.annotation_store import AnnotationStore
from evaltools.judges.base import Judge
from evaltools.judges.executor import Spend


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JudgedOutputs:
    """One judge's verdicts on a run's outputs.

    Attributes
    ----------
    judge : Judge
        The judge that gave the verdicts.
    cases, outputs : DataFrame
        The outputs that were submitted to the judge, and their cases, aligned by row.
    verdicts : DataFrame
        One row for each row of `outputs`, including those that had nothing to judge.
    annotation_store : AnnotationStore
        The file of labels against which the judge is calibrated.
    spend : Spend
        The requests, tokens and cost of this call.
    """

    judge: Judge
    cases: pl.DataFrame
    outputs: pl.DataFrame
    verdicts: pl.DataFrame
    annotation_store: AnnotationStore
    spend: Spend

    @property
    def table(self) -> pl.DataFrame:
        """`id, sample, answer_hash, label, passed, value, score, rationale, error, raw, votes, judge_version`."""
        return self.verdicts.filter(pl.col("label").is_not_null() | pl.col("error").is_not_null())

    @property
    def unscored(self) -> pl.DataFrame:
        """`id, sample, error, raw` of each output without a verdict. `raw` is the judge's last reply."""
        return self.verdicts.drop_nulls("error").select("id", "sample", "error", "raw")
