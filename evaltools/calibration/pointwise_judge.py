"""`calibrate_judge` and `judge_agreement`: a judge's agreement with labels or with other judges, and its biases."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal

import polars as pl

from evaltools import stats
from evaltools.calibration.judge_metrics import (
    build_agreement_table,
    compute_agreement_metrics,
    is_same_model_family,
    summarize_bias,
)
from evaltools.calibration.pairwise_judge import PairwiseJudgeCalibration, calibrate_pairwise_judge
from evaltools.comparison import label_correction
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.judges import labels as saved_labels
from evaltools.judges.arena import Arena
from evaltools.judges.ensembles import Cascade
from evaltools.judges.judgments import Judgments, require_single_judge, to_judgments_list
from evaltools.judges.sampling import get_cluster_keys
from evaltools.scoring.aggregation import iter_slices, join_slice_metrics
from evaltools.scoring.pipeline import score
from evaltools.tables import Source


def _estimate_bias(rows: pl.DataFrame, is_in_group: pl.Expr) -> dict[str, Any] | None:
    """Estimate the judge's pass rate minus the labeled pass rate within a group, relative to the other rows."""
    estimates = []
    for group in (rows.filter(is_in_group), rows.filter(~is_in_group)):
        change = stats.paired_rates(
            group["truly_passed"].to_numpy(), group["passed"].to_numpy(), group["cluster"].to_list()
        )
        estimates.append(stats.Estimate(change.delta, change.low, change.high))
    return summarize_bias(stats.estimate_independent_difference(*estimates), rows.height)


@dataclass(frozen=True, repr=False, eq=False)
class JudgeCalibration(DisplayMixin):
    """The result of `calibrate_judge` for one version of a pointwise judge. Other versions need their own.

    Attributes
    ----------
    runs : sequence of Judgments
        The judged runs.
    labeled_verdicts : polars.DataFrame
        Every output with both a label and a verdict, including those of earlier runs.
    answers : polars.DataFrame
        The labeled outputs of `runs`.
    same_family_models : collection of str
        The models for which self-preference is measured.
    """

    runs: Sequence[Judgments]
    labeled_verdicts: pl.DataFrame
    answers: pl.DataFrame
    same_family_models: Collection[str]

    view: ClassVar[str] = "judges.render_judge_calibration"

    @cached_property
    def judge_agreement(self) -> label_correction.JudgeAgreement:
        """The agreement statistics by which the gate accepts or rejects the judge."""
        rows = self.labeled_verdicts.select("key", "passed", "truly_passed", "by").rows()
        return label_correction.JudgeAgreement.from_labeled_verdicts(
            {key: values for key, *values in rows}, [run.cases for run in self.runs]
        )

    @property
    def disagreements(self) -> pl.DataFrame:
        """The rows of `answers` on which the verdict and the label disagree about passing."""
        return self.answers.filter(pl.col("passed") != pl.col("truly_passed")).drop("cluster")

    @cached_property
    def report(self) -> dict[str, Any]:
        """Agreement, error rates, biases, drift and corrected pass rates, as a JSON-serializable dict."""
        judge, rows = self.runs[0].judge, self.answers.drop_nulls("passed")
        label_names = list(judge.criterion.labels)
        truths, verdicts, clusters = (self.labeled_verdicts[name].to_list() for name in ("truth", "label", "cluster"))
        ordinal_agreement = stats.agreement(truths, verdicts, label_names, ordered=True, clusters=clusters)
        length = pl.col("output").str.len_chars()
        is_same_family = pl.col("model").is_in(
            [model for model in rows["model"].unique() if is_same_model_family(model, self.same_family_models)]
        )
        return {
            "judge": judge.name,
            "judge_version": judge.version,
            **compute_agreement_metrics(self.labeled_verdicts),
            "weighted_kappa": asdict(ordinal_agreement.kappa),
            "matrix": {
                truth: dict(zip(label_names, row, strict=True))
                for truth, row in zip(label_names, ordinal_agreement.matrix, strict=True)
            },
            "unscored": self.answers.height - rows.height,
            "model_labelled": self.judge_agreement.model_label_count,
            "shortfall": self.judge_agreement.get_rejection_reason(),
            "length": _estimate_bias(rows, length > length.median()),
            "self_preference": _estimate_bias(rows.drop_nulls("model"), is_same_family),
            "drift": self._estimate_drift(),
            "rates": [_compute_pass_rates(run) for run in self.runs],
        }

    def slices(self, by: str | Sequence[str] = "capability") -> pl.DataFrame:
        """Return agreement, kappa and both error rates, with intervals, for each slice.

        Parameters
        ----------
        by : str or list of str, default "capability"
            Columns of the cases.

        Returns
        -------
        polars.DataFrame
            One row per slice that has labeled outputs.
        """
        cases = pl.concat([run.cases for run in self.runs], how="diagonal_relaxed").unique("id", keep="last")
        values, partitions = iter_slices(cases, self.answers.drop_nulls("passed"), by)
        return join_slice_metrics(values, build_agreement_table(partitions)).filter(pl.col("n") > 0)

    @cached_property
    def audits(self) -> pl.DataFrame:
        """The metrics of `slices` for each labeling round, oldest first. An unnamed round is a calendar day."""
        names = self.labeled_verdicts.select("audit").unique(maintain_order=True)
        return names.hstack(build_agreement_table(self.labeled_verdicts.partition_by("audit")))

    def _estimate_drift(self) -> dict[str, Any] | None:
        """Estimate the agreement in the latest audit minus that in all previous audits."""
        is_latest = pl.col("audit") == self.audits["audit"][-1]
        latest, previous = self.labeled_verdicts.filter(is_latest), self.labeled_verdicts.filter(~is_latest)
        rates = (stats.Estimate(**compute_agreement_metrics(rows)["agreement"]) for rows in (latest, previous))
        return summarize_bias(stats.estimate_independent_difference(*rates), latest.height)


def _compute_pass_rates(run: Judgments) -> dict[str, Any]:
    """Return the judge's pass rate on the outputs that it judged, and the rate corrected by the labels."""
    check = replace(run, diagnostic=False, where=None)
    scored = score(run.cases.unique("id", keep="first"), run.outputs, [check], score_truncated=True)
    return {"judged": scored.report["micro"], "corrected": label_correction.compute_corrected_pass_rate(scored)}


def calibrate_judge(
    judged: Judgments | Sequence[Judgments] | Arena | pl.DataFrame,
    labels: Source | None = None,
    *,
    by: Literal["human", "model"] = "human",
    random: bool = False,
    own: Collection[str] | None = None,
) -> JudgeCalibration | PairwiseJudgeCalibration:
    """Measure a judge's agreement with labels or votes, and its biases.

    Parameters
    ----------
    judged : Judgments, list of Judgments, Arena or DataFrame
        One or several runs of a pointwise judge; or a pairwise judge's arena or match records.
    labels : path, DataFrame or list of dict, optional
        For a pointwise judge, labels to add to the stored ones, as `Judgments.add_labels` does. For a pairwise
        judge, the votes: their file, or match records.
    by : {"human", "model"}, default "human"
        Who produced `labels`.
    random : bool, default False
        Whether `labels` covers a random sample of the outputs.
    own : str or list of str, optional
        The models for which self-preference is measured. By default, the judge's models and their variants.

    Returns
    -------
    JudgeCalibration or PairwiseJudgeCalibration
        The latter for an arena or match records.

    Raises
    ------
    InputError
        If no output has both a label and a verdict of this judge version, or a label is invalid.
    """
    own = [own] if isinstance(own, str) else own
    if isinstance(judged, Arena | pl.DataFrame):
        return calibrate_pairwise_judge(judged, labels, own)
    runs = require_single_judge(judged)
    if labels is not None:
        if len(runs) > 1:
            raise InputError("labels applies to one run, but judged has several; call .add_labels on that run")
        runs[0].add_labels(labels, by=by, random=random)
    for run in runs:
        saved_labels.store_verdicts(run)
    judge = runs[0].judge
    passing_labels = [label for label in judge.criterion.labels if judge.criterion.is_passing_label(label)]
    labeled_verdicts = pl.concat(map(saved_labels.load_labeled_verdicts, runs)).unique(
        "key", keep="first", maintain_order=True
    )
    if labeled_verdicts.is_empty():
        raise InputError(
            f"no answer has both a label and a verdict of this version of {judge.name}; label some with "
            "et.label(judgments), or give a table of id and label"
        )
    labeled_verdicts = labeled_verdicts.with_columns(
        passed=pl.col("label").is_in(passing_labels), truly_passed=pl.col("truth").is_in(passing_labels)
    )
    labeled_outputs = pl.concat(map(_get_labeled_outputs, runs)).unique("key", keep="first", maintain_order=True)
    labeled_verdicts, labeled_outputs = _add_clusters(labeled_verdicts, runs), _add_clusters(labeled_outputs, runs)
    return JudgeCalibration(runs, labeled_verdicts, labeled_outputs, judge.models if own is None else own)


def _add_clusters(rows: pl.DataFrame, runs: Sequence[Judgments]) -> pl.DataFrame:
    return rows.with_columns(get_cluster_keys(rows["id"], [run.cases for run in runs]))


def _get_labeled_outputs(run: Judgments) -> pl.DataFrame:
    model = pl.col("model") if "model" in run.outputs.columns else pl.lit(None, pl.String)
    outputs = run.outputs.select("id", "sample", "output", model=model)
    return saved_labels.join_labels(run).drop_nulls("truth").join(outputs, on=["id", "sample"], maintain_order="left")


def judge_agreement(judged: Judgments | Sequence[Judgments]) -> pl.DataFrame:
    """Measure the agreement between each pair of judges, on the outputs that both judged.

    Parameters
    ----------
    judged : Judgments or list of Judgments
        The judgments of several judges; or of a panel, to compare its members; or of a cascade, to compare its two
        stages on the random audit.

    Returns
    -------
    polars.DataFrame
        ``first, second, n``, with ``agreement`` and ``kappa`` on passing and their intervals.

    Raises
    ------
    InputError
        If `judged` has fewer than two judges.
    """
    runs = to_judgments_list(judged)
    verdicts_by_judge = [entry for run in runs for entry in _get_verdicts_by_judge(run, by_member=len(runs) == 1)]
    if len(verdicts_by_judge) < 2:
        raise InputError("agreement needs two judges; give a list of judgments, or those of a panel or a cascade")
    names, partitions = [], []
    for (first, first_verdicts), (second, second_verdicts) in combinations(verdicts_by_judge, 2):
        names.append({"first": first, "second": second})
        joined = first_verdicts.join(
            second_verdicts.rename({"passed": "truly_passed"}), on=["id", "sample", "output"]
        ).drop_nulls()
        partitions.append(_add_clusters(joined, runs))
    return pl.DataFrame(names).hstack(build_agreement_table(partitions).drop("^false_.*$"))


def _get_verdicts_by_judge(run: Judgments, by_member: bool) -> list[tuple[str, pl.DataFrame]]:
    judge, rows = run.judge, run.outputs.select("id", "sample", "output")
    if not by_member:
        return [(f"{', '.join(judge.models)}@{judge.version[:6]}", rows.with_columns(run.verdicts["passed"]))]
    is_unbiased_sample = [not isinstance(judge, Cascade) or judge.is_audited(name) for name in rows["id"]]
    votes = [
        json.loads(text if text and is_included else "{}")
        for text, is_included in zip(run.verdicts["votes"], is_unbiased_sample, strict=True)
    ]

    def get_passed_column(member: str) -> pl.Series:
        labels = (vote.get(member) for vote in votes)
        return pl.Series(
            [None if label is None else judge.criterion.is_passing_label(label) for label in labels], dtype=pl.Boolean
        )

    return [
        (name, rows.with_columns(passed=get_passed_column(name)))
        for name in dict.fromkeys(member for vote in votes for member in vote)
    ]
