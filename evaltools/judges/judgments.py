"""`judge`: running a judge on a run's outputs, and using its verdicts as a scorer."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import polars as pl

from evaltools.config import PositiveInt, validate_value
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, format_alternatives
from evaltools.files import StrPath
from evaltools.judges import inputs
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.judges.base import Judge, require_judge
from evaltools.judges.executor import JudgeExecutor, Spend, run_request_generator
from evaltools.judges.judged_outputs import JudgedOutputs
from evaltools.judges.label_import import import_labels
from evaltools.judges.labels import build_calibration_evidence, get_label_task, store_verdicts
from evaltools.judges.types import Verdict
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.scoring.sources import RunSource, resolve_source
from evaltools.tables import Row, Source, dump_json, sort_by_id, to_rows
from evaltools.tables.schema import ANSWERED_STATUSES

LABELS_FILENAME = "labels.jsonl"
_VERDICT_SCHEMA = pl.Schema(
    {"label": pl.String, "passed": pl.Boolean, "value": pl.Float64, "score": pl.Float64}
    | dict.fromkeys(["rationale", "error", "raw", "votes"], pl.String)
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Judgments(DisplayMixin, JudgedOutputs, Scorer):
    """The result of `et.judge`. It goes in a `scorers` list like any scorer.

    A verdict applies only to the output and case on which it was made; any other output is unscored.

    Attributes
    ----------
    table : DataFrame
        `id, sample, answer_hash, label, passed, value, score, rationale, error, raw, votes, judge_version`.
    unscored : DataFrame
        `id, sample, error, raw` of each output without a verdict.
    spend : Spend
        The requests, tokens and cost of this call.
    judge : Judge
        The judge that gave the verdicts.
    """

    kind: ClassVar[str] = "judge"
    view: ClassVar[str] = "judges.render_judgments"
    __eq__, __hash__ = object.__eq__, object.__hash__

    def add_labels(self, table: Source, *, by: Literal["human", "model"] = "human", random: bool = False) -> None:
        """Store labels that were made elsewhere for these outputs. They are used to calibrate the judge.

        Parameters
        ----------
        table : path, DataFrame or list of dict
            `id` and `label`, and optionally `sample`, `output` (which must match) and `audit`.
        by : {"human", "model"}, default "human"
            Who made the labels.
        random : bool, default False
            Whether the labeled cases are a simple random sample. If so, they also correct the judge's pass rate.

        Raises
        ------
        InputError
            If a row matches no judged output or has an unknown label. No label is then stored.
        """
        import_labels(self, table, by, random)

    def get_default_name(self) -> str:
        """Return the judge's name."""
        return self.judge.name

    @property
    def is_portable(self) -> bool:
        return False

    @property
    def params(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "diagnostic": self.diagnostic, "where": self.where, "label": self.label}

    def get_signature_params(self) -> dict[str, Any]:
        """Return the judge's name, version and lowest passing label, and the scoring settings."""
        judge = self.judge
        params = {"name": judge.name, "version": judge.version, "passes_at": judge.criterion.passes_at}
        return params | super().get_signature_params()

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns on which the verdicts depend.

        Parameters
        ----------
        columns : sequence of str
            The columns of the cases.
        """
        return [name for name in columns if name in self.judge.criterion.sees or name in (self.where or {})]

    def get_applicable_mask(self, batch: Batch) -> pl.Series:
        """Return which rows match `where` and have the judge's required columns.

        Parameters
        ----------
        batch : Batch
            Aligned cases and outputs.
        """
        return super().get_applicable_mask(batch) & inputs.get_applicable_mask(self.judge, batch)

    def get_calibration_evidence(self) -> Row:
        """Return the label data that a scored run stores, so that the gate needs only the run directory."""
        return build_calibration_evidence(self)

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        """Look up the stored verdict of each row, and return `value`, `passed` and `reason`.

        Parameters
        ----------
        batch : Batch
            Aligned cases and outputs.
        """
        hashes = inputs.compute_answer_hashes(self.judge, batch.cases, batch.results)
        rows = batch.results.select("id", "sample", hashes).join(
            self._get_current_verdicts(batch.cases),
            on=["id", "sample", "answer_hash"],
            how="left",
            maintain_order="left",
        )
        criterion = self.judge.criterion
        passing_labels = format_alternatives(label for label in criterion.labels if criterion.is_passing_label(label))
        failure = pl.lit(f"expected {passing_labels}, and the judge said ") + pl.col("label")
        reason = (
            pl.when(pl.col("judge_version").is_null())
            .then(pl.lit("this answer was not judged, or it or its case has changed since; run et.judge on it"))
            .when(pl.col("error").is_not_null())
            .then(
                pl.concat_str(pl.lit("the judge gave no verdict: "), "error", _quote_replies(rows), ignore_nulls=True)
            )
            .when(~pl.col("passed"))
            .then(pl.concat_str(failure, "rationale", separator=": ", ignore_nulls=True))
        )
        return rows.select("value", "passed", reason=reason)

    def _get_current_verdicts(self, cases: pl.DataFrame) -> pl.DataFrame:
        """Return `verdicts` without those that a change to `expected_behavior`, which is not hashed, has outdated."""
        expected, judged = (
            dict(table.select("id", "expected_behavior").rows()) if "expected_behavior" in table.columns else {}
            for table in (cases, self.cases)
        )
        if not self.judge.criterion.requires_claim or expected.items() == judged.items():
            return self.verdicts
        old_pairs = get_case_output_pairs(self)
        new_pairs = [({"expected_behavior": expected.get(case["id"])}, result) for case, result in old_pairs]
        old, new = (
            pl.Series(inputs.find_missing_claims(self.judge, pairs), dtype=pl.Boolean)
            for pairs in (old_pairs, new_pairs)
        )
        return self.verdicts.filter(old == new)


def _quote_replies(rows: pl.DataFrame) -> pl.Series:
    replies = zip(rows["error"], rows["raw"], strict=True)
    return pl.Series(
        [f"; it replied {quote_text(raw)}" if error and raw else None for error, raw in replies], dtype=pl.String
    )


def judge(
    cases: Source | RunSource,
    outputs: Source | RunSource | Judge | None = None,
    judge: Judge | None = None,
    to: StrPath | None = None,
    *,
    labels: StrPath | None = None,
    where: Mapping[str, Any] | None = None,
    diagnostic: bool = False,
    limit: int | None = None,
    score_truncated: bool = False,
    columns: Mapping[str, str] | None = None,
    **options: Any,
) -> Judgments:
    """Run a judge on each complete output, and return the verdicts as a scorer.

    Parameters
    ----------
    cases : path, DataFrame, list of dict, Run or Scored
        The cases. A run, or a table with an `output` column, also supplies the outputs:
        ``et.judge(run, judge, to=directory)``.
    outputs : path, DataFrame, list of dict, Run or Scored, optional
        The outputs, joined to the cases on `id`.
    judge : Judge
        From `et.judges.get`, or a `Panel` or `Cascade`.
    to : path
        The cache directory for the judge's replies. Only uncached items are requested, so use one for all runs.
    labels : path, optional
        The file of labels against which the judge is calibrated. By default labels.jsonl in `to`.
    where : dict, optional
        Judge only the cases with these column values, such as ``{"capability": ["rag"]}``.
    diagnostic : bool, default False
        Report the verdicts without letting them pass or fail a case.
    limit : int, optional
        Judge only the first `limit` applicable cases.
    score_truncated : bool, default False
        Also judge truncated outputs.
    columns : dict of str to str, optional
        Maps the source's column names to canonical names.
    **options
        `concurrency`, `timeout`, `retries`, `rate_limit`, `max_cost`, `prices`, `batch`, `resume` and `progress`, as in
        `et.generate`; and `reasks`, the maximum number of retries after an invalid reply (default 2).

    Returns
    -------
    Judgments

    Raises
    ------
    InputError
        If an argument is invalid, or `to` contains the replies of another system.
    RunAborted
        On a failure that affects every request, or when `max_cost` is reached. Replies received until then are cached.

    Examples
    --------
    >>> rows = [{"input": "When does it open?", "output": "At noon."}]
    >>> relevance = et.judges.get("relevance", lambda case: '{"rationale": "It gives a time.", "label": "YES"}')
    >>> judgments = et.judge(rows, relevance, to="judgments/relevance")
    >>> et.score(rows, scorers=[judgments]).report["micro"]["rate"]
    1.0
    """
    if not isinstance(labels, str | os.PathLike | None):
        raise InputError("labels must be the path of the label file; pass a table of labels to .add_labels afterwards")
    pending = prepare_judgments(cases, outputs, judge, columns, where, limit, score_truncated)
    executor = JudgeExecutor.from_options(pending.judge, to, options)
    return execute_judgments(replace(pending, diagnostic=diagnostic), executor, labels)


def prepare_judgments(
    cases: Source | RunSource,
    outputs: Source | RunSource | Judge | None,
    judge: Judge | None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    limit: int | None = None,
    score_truncated: bool = False,
) -> Judgments:
    """Select the outputs to judge, and return them as `Judgments` without verdicts."""
    if isinstance(outputs, Judge):  # called as (run, judge, to=...)
        if judge is not None:
            raise InputError("outputs is a judge; if cases also contains the outputs, pass to= by keyword")
        outputs, judge = None, outputs
    judge = require_judge(judge)
    inputs.require_pointwise(judge)
    if limit is not None:
        validate_value(limit, PositiveInt, "limit")
    source = resolve_source(cases, outputs, columns)
    results = sort_by_id(source.outputs)
    if source.run and "model" not in results.columns and (model := source.run.manifest.get("model")):
        results = results.with_columns(model=pl.lit(model))  # for the self-preference estimate
    aligned_cases = results.select("id").join(source.cases, on="id", maintain_order="left")
    inputs.require_judge_columns(judge, aligned_cases.columns)
    pending = Judgments(
        judge=judge,
        cases=aligned_cases,
        outputs=results,
        verdicts=pl.DataFrame(),
        annotation_store=AnnotationStore(LABELS_FILENAME),
        spend=Spend(),
        where=where,
    )
    mask = pending.get_applicable_mask(Batch(aligned_cases, results))
    mask &= results["status"].is_in(ANSWERED_STATUSES if score_truncated else ["ok"])
    if limit:
        mask &= results["id"].is_in(results["id"].filter(mask).unique(maintain_order=True).head(limit).implode())
    return replace(pending, cases=aligned_cases.filter(mask), outputs=results.filter(mask))


def execute_judgments(pending: Judgments, executor: JudgeExecutor, labels_path: StrPath | None = None) -> Judgments:
    """Return `pending` with its verdicts, from the cache or from new requests."""
    judge = pending.judge
    store = AnnotationStore(Path(labels_path or executor.directory / LABELS_FILENAME).expanduser().absolute())
    store.read_history(get_label_task(judge))  # rejects an invalid file before any request is billed
    verdicts = run_request_generator(judge.request_output_verdicts(get_case_output_pairs(pending)), executor)
    rows = pl.DataFrame([_serialize_verdict(judge, verdict) for verdict in verdicts], schema=_VERDICT_SCHEMA)
    keys = pending.outputs.select("id", "sample", inputs.compute_answer_hashes(judge, pending.cases, pending.outputs))
    table = keys.hstack(rows).with_columns(judge_version=pl.lit(judge.version))
    judgments = replace(pending, verdicts=table, annotation_store=store, spend=executor.spend)
    store_verdicts(judgments)
    return judgments


def _serialize_verdict(judge: Judge, verdict: Verdict | None) -> Row:
    if verdict is None:
        return dict.fromkeys(_VERDICT_SCHEMA)
    value = None if verdict.label is None else judge.criterion.get_label_value(verdict.label)
    return vars(verdict) | {"value": value, "votes": dump_json(dict(verdict.votes)) if verdict.votes else None}


def get_case_output_pairs(judgments: Judgments) -> list[tuple[Row, Row]]:
    return list(zip(to_rows(judgments.cases), to_rows(judgments.outputs), strict=True))


def to_judgments_list(judged: Judgments | Sequence[Judgments]) -> list[Judgments]:
    runs = list(judged) if isinstance(judged, Sequence) else [judged]
    if not runs or not all(isinstance(run, Judgments) for run in runs):
        raise InputError("judged must be the result of et.judge, or a list of such results")
    return runs


def require_single_judge(judged: Judgments | Sequence[Judgments]) -> list[Judgments]:
    """Return the judgments of one or more runs as a list, raising InputError if they come from different judges."""
    runs = to_judgments_list(judged)
    judges = [run.judge for run in runs]
    if len({(judge.name, judge.version, judge.criterion.passes_at, *sorted(judge.servers)) for judge in judges}) > 1:
        raise InputError("these judgments come from different judges; pass one at a time, or use et.judge_agreement")
    return runs
