"""Checking that two runs have the same cases, labels and checks, so that any difference is due to the system."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from evaltools.errors import InputError, format_truncated_list
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import find_unchecked_reference_cases
from evaltools.tables.records import serialize_rows
from evaltools.tables.schema import CASE_COLUMNS, NOTE_COLUMNS

Side = Literal["baseline", "candidate"]

_RUN_NAMES: Mapping[Side, str] = {"baseline": "the baseline", "candidate": "the candidate"}


@dataclass(frozen=True)
class MeasurementDifference:
    """One difference in how two runs were measured.

    With `side`, only that run has the `case_ids` or the `check_signatures`. With `column`, its values differ for
    the `case_ids`. With neither, the runs differ in `score_truncated`.
    """

    side: Side | None = None
    case_ids: Sequence[str] = ()
    column: str | None = None
    check_signatures: Sequence[str] = ()

    def describe(self, run_names: Mapping[Side, str] = _RUN_NAMES) -> str:
        """Return a clause that states the difference, referring to the runs by `run_names`."""
        if self.column is not None:
            return f"{self.column} differs for {format_truncated_list(self.case_ids)}"
        if self.side is None:
            return "only one of them had truncated answers scored (score_truncated)"
        if self.check_signatures:
            return f"only {run_names[self.side]} was checked by {format_truncated_list(self.check_signatures)}"
        return f"only {run_names[self.side]} has the cases {format_truncated_list(self.case_ids)}"


@dataclass(frozen=True)
class CaseChanges:
    """The differences between two versions of a dataset."""

    only_baseline: list[str]
    only_candidate: list[str]
    changed_ids_by_column: dict[str, list[str]]
    """For each column that affects the comparison, the ids whose values differ."""
    ignored_columns: list[str]
    """Columns that differ, but that neither a check nor the system reads."""

    @property
    def changed_ids(self) -> list[str]:
        return list(dict.fromkeys(case_id for ids in self.changed_ids_by_column.values() for case_id in ids))

    @property
    def differences(self) -> list[MeasurementDifference]:
        differences = [
            MeasurementDifference("baseline", self.only_baseline),
            MeasurementDifference("candidate", self.only_candidate),
            *(MeasurementDifference(None, ids, column) for column, ids in self.changed_ids_by_column.items()),
        ]
        return [difference for difference in differences if difference.case_ids]


class EqualizedRuns(NamedTuple):
    """Two runs with equal sample counts for each case, and the number of samples dropped from them."""

    baseline: Scored
    candidate: Scored
    dropped_sample_count: int


def diff_cases(baseline: Scored, candidate: Scored, ignore: Collection[str] = ()) -> CaseChanges:
    """Compare the cases of two runs. The input columns in `ignore` may differ."""
    if baseline.cases.equals(candidate.cases):
        return CaseChanges([], [], {}, [])
    baseline_ids, candidate_ids = baseline.cases["id"], candidate.cases["id"]
    in_candidate, in_baseline = baseline_ids.is_in(candidate_ids.implode()), candidate_ids.is_in(baseline_ids.implode())
    before, after = baseline.cases.filter(in_candidate), candidate.cases.filter(in_baseline)  # both are sorted by id
    ids_by_column = {
        column: ids
        for column in dict.fromkeys(before.columns + after.columns)
        if (ids := before["id"].filter(serialize_rows(before, [column]) != serialize_rows(after, [column])).to_list())
    }
    relevant_columns = _get_relevant_columns(baseline, candidate, ignore)
    return CaseChanges(
        only_baseline=baseline_ids.filter(~in_candidate).to_list(),
        only_candidate=candidate_ids.filter(~in_baseline).to_list(),
        changed_ids_by_column={column: ids for column, ids in ids_by_column.items() if column in relevant_columns},
        ignored_columns=[column for column in ids_by_column if column not in relevant_columns],
    )


def _get_relevant_columns(baseline: Scored, candidate: Scored, ignore: Collection[str]) -> set[str]:
    shared_columns = set(baseline.cases.columns) & set(candidate.cases.columns)
    checked_columns = {name for spec in (*baseline.specs, *candidate.specs) if spec.check for name in spec.reads}
    # Without `input`, any user-defined column may be the question.
    has_input = "input" in shared_columns
    input_columns = shared_columns & set(CASE_COLUMNS) if has_input else shared_columns - set(NOTE_COLUMNS)
    for run in (baseline.run, candidate.run):
        if run and "input_columns" in run.attempts.columns:
            input_columns |= shared_columns & set(run.attempts["input_columns"].explode().unique())
    return (
        checked_columns
        | {"capability", "cluster"}
        | (input_columns - set([ignore] if isinstance(ignore, str) else ignore))
    )


def find_check_differences(baseline: Scored, candidate: Scored) -> list[MeasurementDifference]:
    """Return the differences in the checks of two runs, and in `score_truncated`."""
    baseline_checks, candidate_checks = _get_check_signatures(baseline), _get_check_signatures(candidate)
    # A function that was never called, as in an outage, is recorded as a check even if it is a diagnostic.
    shared_functions = {spec.signature for spec in baseline.specs if spec.traits.is_function}
    shared_functions &= {spec.signature for spec in candidate.specs}
    exclusive_checks: dict[Side, set[str]] = {
        "baseline": baseline_checks - candidate_checks - shared_functions,
        "candidate": candidate_checks - baseline_checks - shared_functions,
    }
    differences = [
        MeasurementDifference(side, check_signatures=sorted(checks))
        for side, checks in exclusive_checks.items()
        if checks
    ]
    if baseline.settings.score_truncated != candidate.settings.score_truncated:
        differences.append(MeasurementDifference())
    return differences


def _get_check_signatures(scored: Scored) -> set[str]:
    # A default check leaves some cases unchecked that the same check, requested by name, would decide.
    default_suffix = " (as a default)" if find_unchecked_reference_cases(scored.cases).any() else ""
    applied_names = set(scored.table["scorer"].unique())
    return {
        spec.signature + (default_suffix if spec.default else "")
        for spec in scored.specs
        if spec.check and (spec.name in applied_names or not spec.default)
    }


def require_same_judges(baseline: Scored, candidate: Scored) -> None:
    """Raise InputError if a judge that checks both runs has a different version in each."""
    baseline_versions, candidate_versions = (
        {spec.name: spec.judge["version"] for spec in run.specs if spec.judge and spec.check}
        for run in (baseline, candidate)
    )
    for name, version in candidate_versions.items():
        if baseline_versions.get(name, version) != version:
            raise InputError(
                f"baseline and candidate are not comparable: the judge {name} has version {baseline_versions[name]} "
                f"in the baseline and {version} in the candidate, so its model, prompt or settings differ. Judge both "
                "with the same one, using et.judge or `evaltools judge`, and rescore them"
            )


def equalize_sample_counts(baseline: Scored, candidate: Scored) -> EqualizedRuns:
    """Keep the first k samples of each case in both runs, where k is the smaller sample count.

    Unequal counts skew the paired differences even when nothing changed, which inflates the false alarm rate.
    """
    baseline_ids, candidate_ids = (run.aligned.results.select("id") for run in (baseline, candidate))
    if baseline_ids.equals(candidate_ids):
        return EqualizedRuns(baseline, candidate, 0)
    min_counts = pl.concat([ids.group_by("id").len() for ids in (baseline_ids, candidate_ids)]).group_by("id").min()

    def select_first_samples(run: Scored) -> Scored:
        rows = run.aligned.results.select("id").join(min_counts, on="id", maintain_order="left")
        return run.select_rows(rows.select(pl.int_range(pl.len()).over("id") < pl.col("len")).to_series())

    baseline, candidate = select_first_samples(baseline), select_first_samples(candidate)
    dropped_count = baseline_ids.height + candidate_ids.height - 2 * baseline.aligned.results.height
    return EqualizedRuns(baseline, candidate, dropped_count)
