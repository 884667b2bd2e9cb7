"""Using labels on a judged run: the judge's agreement with them, and the corrected pass rate and change.

Everything derives from the stored scorer specs, so a loaded run needs neither the judge nor the label file.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import polars as pl

from evaltools import stats
from evaltools.judges.label_scope import get_case_id, matches_servers
from evaltools.judges.sampling import get_cluster_keys, select_random_labeled_ids, shuffle_ids
from evaltools.scoring.aggregation import get_cluster_codes
from evaltools.scoring.scored import Scored
from evaltools.scoring.spec import ScorerSpec
from evaltools.tables.records import serialize_rows
from evaltools.text.figures import format_count, format_number, span

MIN_JUDGE_LABELS = 30
MIN_JUDGE_KAPPA = 0.6
MIN_CORRECTION_LABELS = 10
"""The minimum number of randomly sampled labels for a corrected estimate."""

_LABEL_SCHEMA = pl.Schema({"id": pl.String, "sample": pl.Int64, "label": pl.Boolean, "is_presampled": pl.Boolean})


class _LabeledVerdict(NamedTuple):
    judge_passed: bool
    label_passed: bool
    annotator: str | None


class _LabelCoverage(NamedTuple):
    """Case ids: those judged, those with a label on every verdict, and those sampled outside evaltools."""

    judged: set[str]
    labeled: set[str]
    presampled: set[str]


@dataclass(frozen=True)
class JudgeAgreement:
    """The agreement of one judge version with labels, on pass or fail."""

    agreement: stats.Agreement
    model_label_count: int
    case_count: int

    @classmethod
    def from_labeled_verdicts(
        cls, verdicts_by_key: Mapping[str, Sequence[Any]], case_frames: Sequence[pl.DataFrame] = ()
    ) -> JudgeAgreement:
        """Build from `(judge_passed, label_passed, annotator)` by output key. `case_frames` supply the clusters."""
        verdicts = [_LabeledVerdict(*values) for values in verdicts_by_key.values()]
        ids = [get_case_id(key) for key in verdicts_by_key]
        agreement = stats.agreement(
            [verdict.label_passed for verdict in verdicts],
            [verdict.judge_passed for verdict in verdicts],
            [False, True],
            clusters=get_cluster_keys(pl.Series(ids, dtype=pl.String), case_frames).to_list(),
        )
        return cls(agreement, sum(verdict.annotator == "model" for verdict in verdicts), len(set(ids)))

    @property
    def description(self) -> str:
        """A clause that states kappa, its interval and the label count."""
        kappa, labels = self.agreement.kappa, format_count(self.agreement.n, "label")
        if self.model_label_count:
            labels += f" ({format_count(self.model_label_count)} model-labelled)"
        return f"its kappa with {labels} is {format_number(kappa.value)} ({span(kappa.low, kappa.high, 'number')})"

    def get_rejection_reason(
        self, min_labels: int = MIN_JUDGE_LABELS, min_kappa: float = MIN_JUDGE_KAPPA
    ) -> str | None:
        """Return why the gate cannot rely on the judge's uncorrected verdicts, or None if it can."""
        kappa, labels = self.agreement.kappa, format_count(self.agreement.n, "label")
        if self.case_count < min_labels:
            cases = f" on {format_count(self.case_count, 'case')}" if self.case_count < self.agreement.n else ""
            return f"this version of it has been checked against {labels}{cases}, and needs {min_labels} cases"
        if kappa.value is None or kappa.low is None or not all(map(sum, self.agreement.matrix)):
            return f"its {labels} all pass or all fail, so they cannot show that it tells the two apart"
        if kappa.value < min_kappa:
            return f"{self.description}, below {min_kappa:g}"
        return f"{self.description}, which chance could explain" if kappa.low <= 0 else None


def get_judge_specs(scored: Scored, diagnostic_names: Collection[str] = ()) -> list[ScorerSpec]:
    """Return the judges with at least one score that are checks or are named in `diagnostic_names`."""
    specs = [spec for spec in scored.specs if spec.judge and (spec.check or spec.name in diagnostic_names)]
    return [spec for spec in specs if scored.get_scorer_rows(spec.name)["value"].count()]


def compute_judge_agreement(spec: ScorerSpec, *runs: Scored) -> JudgeAgreement:
    """Return the agreement over the labels that any of `runs` stores for the judge `spec`."""
    judges = [other.judge for run in runs for other in run.specs if other.judge and other.signature == spec.signature]
    if servers := (spec.judge or {}).get("servers"):
        judges = [judge for judge in judges if matches_servers(judge, servers)]
    verdicts_by_key = {key: values for judge in judges for key, values in judge["checked"].items()}
    return JudgeAgreement.from_labeled_verdicts(verdicts_by_key, [run.cases for run in runs])


def _collect_judge_verdicts(scored: Scored) -> pl.DataFrame:
    """Return `row, scorer, id, label, is_presampled` for each judge verdict; `label` is null if there is none."""
    keys = scored.aligned.results.select("id", "sample").with_row_index("row")
    return pl.concat(
        scored.get_scorer_rows(spec.name)
        .drop_nulls("passed")
        .select("row", "scorer")
        .join(keys, on="row")
        .join(pl.DataFrame(spec.judge["labels"], schema=_LABEL_SCHEMA, orient="row"), on=["id", "sample"], how="left")
        for spec in scored.specs
        if spec.judge and spec.check
    )


def _apply_labels(scored: Scored, verdicts: pl.DataFrame) -> Scored:
    table = scored.table.join(verdicts.select("row", "scorer", "label"), on=["row", "scorer"], how="left")
    return scored.replace_fields(table=table.with_columns(passed=pl.coalesce("label", "passed")).drop("label"))


def replace_verdicts_with_labels(scored: Scored, ids: Collection[str]) -> Scored:
    """Return `scored` with labels replacing the judges' verdicts on the cases `ids`."""
    return _apply_labels(scored, _collect_judge_verdicts(scored).filter(pl.col("id").is_in(list(ids))))


def _get_label_coverage(verdicts: pl.DataFrame) -> _LabelCoverage:
    judged_ids, unlabeled_ids = set(verdicts["id"]), set(verdicts.filter(pl.col("label").is_null())["id"])
    return _LabelCoverage(judged_ids, judged_ids - unlabeled_ids, set(verdicts.filter("is_presampled")["id"]))


def _compute_labeled_rates(scored: Scored, ids: pl.Series, sampled_ids: Collection[str]) -> list[float | None]:
    """Return the pass rate of each of `ids` according to its labels; None outside `sampled_ids`."""
    rates = dict(replace_verdicts_with_labels(scored, sampled_ids).tally.select("id", "share").rows())
    return [rates[case_id] if case_id in sampled_ids else None for case_id in ids]


def compute_corrected_pass_rate(scored: Scored) -> dict[str, Any] | None:
    """Return `labelled, rate, low, high` for the label-corrected pass rate, or None with too few labels."""
    if not get_judge_specs(scored):
        return None
    coverage = _get_label_coverage(_collect_judge_verdicts(scored))
    sampled_ids = select_random_labeled_ids(*coverage)
    if len(sampled_ids) < min(MIN_CORRECTION_LABELS, len(coverage.judged)):
        return None
    tally = scored.tally
    # The outcome of an unjudged case is exact. Such cases enter the sample at the same rate as the judged ones.
    unjudged_ids = shuffle_ids(set(tally["id"]) - coverage.judged)
    known_ids = sampled_ids | set(unjudged_ids[: round(len(unjudged_ids) * len(sampled_ids) / len(coverage.judged))])
    labeled_rates = _compute_labeled_rates(scored, tally["id"], known_ids)
    estimate = stats.corrected_rate(tally["share"].to_numpy(), labeled_rates, get_cluster_codes(tally))
    return {"labelled": len(sampled_ids), "rate": estimate.value, "low": estimate.low, "high": estimate.high}


@dataclass(frozen=True)
class LabelCorrection:
    """The scored pairs of two runs, with labels on both sides for a random sample of those that could differ."""

    pairs: pl.DataFrame
    """Includes the columns `certain`, `true_before` and `true_after`."""
    sampled_ids: set[str]

    @property
    def uncertain_count(self) -> int:
        return int((~self.pairs["certain"]).sum())

    @property
    def is_fully_labeled(self) -> bool:
        return len(self.sampled_ids) == self.uncertain_count

    def estimate_change(self, level: float = 0.95) -> stats.PairedEstimate:
        """Return the corrected change in the pass rate, with an interval at the confidence `level`."""
        before, after, true_before, true_after, certain = (
            self.pairs[name].to_numpy() for name in ("before", "after", "true_before", "true_after", "certain")
        )
        clusters = get_cluster_codes(self.pairs)
        return stats.corrected_change(before, after, true_before, true_after, clusters, level, certain=certain)

    @property
    def report(self) -> dict[str, Any]:
        return {"labelled": len(self.sampled_ids), "in_doubt": self.uncertain_count, **asdict(self.estimate_change())}


def build_label_correction(baseline: Scored, candidate: Scored, pairs: pl.DataFrame) -> LabelCorrection | None:
    """Return the correction of `pairs`, or None if a run has no judge or there are too few labels."""
    if not get_judge_specs(baseline) or not get_judge_specs(candidate):
        return None
    baseline_verdicts, candidate_verdicts = _collect_judge_verdicts(baseline), _collect_judge_verdicts(candidate)
    if not baseline_verdicts["label"].count() and not candidate_verdicts["label"].count():
        return None
    coverage = _get_label_coverage(pl.concat([baseline_verdicts, candidate_verdicts]))
    identical = _serialize_judged_cases(baseline, baseline_verdicts) & _serialize_judged_cases(
        candidate, candidate_verdicts
    )
    unchanged_ids = set(pairs.filter(pl.col("before") == pl.col("after"))["id"]) & {case_id for case_id, _ in identical}
    uncertain_ids = (coverage.judged - unchanged_ids) & set(pairs["id"])
    sampled_ids = select_random_labeled_ids(uncertain_ids, coverage.labeled, coverage.presampled)
    if not sampled_ids or len(sampled_ids) < min(MIN_CORRECTION_LABELS, len(uncertain_ids)):
        return None
    true_before, true_after = (
        pl.Series(_compute_labeled_rates(run, pairs["id"], sampled_ids), dtype=pl.Float64)
        for run in (baseline, candidate)
    )
    certain = ~pl.col("id").is_in(list(uncertain_ids))
    return LabelCorrection(
        pairs.with_columns(certain=certain, true_before=true_before, true_after=true_after), sampled_ids
    )


def _serialize_judged_cases(scored: Scored, verdicts: pl.DataFrame) -> set[tuple[str, str]]:
    """Return each id with its judge inputs and the outcome of its other checks. Equal pairs have equal labels."""
    cases, results = scored.aligned
    specs = get_judge_specs(scored)
    case_text = serialize_rows(cases, [name for spec in specs for name in spec.reads])
    output_text = serialize_rows(results, [name for spec in specs if spec.judge for name in spec.judge["results"]])
    other_outcomes = _apply_labels(scored, verdicts.with_columns(label=True)).verdicts["outcome"]
    rows = results.select("id", text=case_text + output_text + other_outcomes)
    return set(rows.group_by("id").agg(pl.col("text").str.join("\x1c")).rows())
