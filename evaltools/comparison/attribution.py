"""Separating a change in the pass rate into the effects of the measurement and of the system."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools.comparison.comparison import Comparison, compare, resolve_baseline_and_candidate
from evaltools.comparison.compatibility import MeasurementDifference, diff_cases, find_check_differences
from evaltools.comparison.reader_upgrade import upgrade_reader_versions
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, format_truncated_list
from evaltools.progress import show_progress
from evaltools.runs.store import FORMAT
from evaltools.scorers import Scorer
from evaltools.scoring.pipeline import score
from evaltools.scoring.rescoring import resolve_stored_scorers
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import ScorerLike, ScorerSelection
from evaltools.scoring.sources import RunSource
from evaltools.tables import Source, read_cases, sort_by_id


@dataclass(frozen=True, repr=False, eq=False)
class Attribution(DisplayMixin):
    """The result of `attribute`: one comparison for the measurement and one for the system.

    Attributes
    ----------
    measurement : Comparison
        The baseline's outputs under the stored labels and scorers, against the same outputs under the current ones.
    system : Comparison
        Baseline against candidate, both under the current labels and scorers.
    differences : list of MeasurementDifference
        How the labels and scorers changed.
    """

    measurement: Comparison
    system: Comparison
    differences: list[MeasurementDifference]

    view: ClassVar[str] = "decision.render_attribution"

    @property
    def changes(self) -> list[str]:
        """A clause that describes each of `differences`."""
        return [
            f"it {'was' if difference.side == 'baseline' else 'is now'} checked by "
            f"{format_truncated_list(difference.check_signatures)}"
            if difference.check_signatures
            else difference.describe()
            for difference in self.differences
        ]

    @cached_property
    def report(self) -> dict[str, Any]:
        """The output of `evaltools compare --attribute --json`."""
        stored_ids, current_ids = (
            set(self.measurement.baseline.tally["id"]),
            set(self.measurement.candidate.tally["id"]),
        )
        coverage = {"newly_checked": len(current_ids - stored_ids), "no_longer_checked": len(stored_ids - current_ids)}
        return {
            "format": FORMAT,
            "measurement": {"changes": self.changes, **coverage, **self.measurement.report},
            "system": self.system.report,
        }


@show_progress("Comparing")
def attribute(
    baseline: RunSource,
    candidate: RunSource | None = None,
    *,
    scorers: ScorerSelection = None,
    cases: Source | None = None,
    columns: Mapping[str, str] | None = None,
    common: bool = False,
) -> Attribution:
    """Rescore two runs with the same labels and scorers, separating a measurement change from a system change.

    Nothing is saved.

    Parameters
    ----------
    baseline : Scored, Run or path
        The reference run. If `candidate` is omitted, this is the candidate, compared with the current baseline.
    candidate : Scored, Run or path, optional
        The run under test.
    scorers : str, Scorer, callable or list of these, optional
        The scorers for both runs. Defaults to the candidate's. Each run keeps its own judgments.
    cases : path, DataFrame or list of dict, optional
        The cases that supply the labels. Defaults to the candidate's.
    columns : dict of str to str, optional
        Maps column names in `cases` to evaltools' names.
    common : bool, default False
        Leave out the cases that only one run has or whose input differs, instead of raising.

    Returns
    -------
    Attribution

    Raises
    ------
    InputError
        If the runs have different inputs, or a check of the candidate cannot be rebuilt and is not in `scorers`.

    Examples
    --------
    >>> outputs = [{"id": "a", "output": "Canberra"}]
    >>> baseline = et.score([{"id": "a", "must_contain": "Sydney"}], outputs)
    >>> candidate = et.score([{"id": "a", "must_contain": "Canberra"}], outputs)
    >>> attribution = et.attribute(baseline, candidate)
    >>> attribution.measurement.report["delta"], attribution.system.report["delta"]
    (1.0, 0.0)
    """
    before, after = resolve_baseline_and_candidate(baseline, candidate)
    current_cases = after.cases if cases is None else sort_by_id(read_cases(cases, columns))
    # An output belongs to its input, so only labels can be replaced after generation.
    candidate_valid_ids = _find_ids_with_same_input(after, current_cases)
    shared_ids = _find_ids_with_same_input(before, current_cases) & candidate_valid_ids
    left_out = _find_excluded_ids(before, after, shared_ids, common)
    scorers = _resolve_candidate_scorers(after) if scorers is None else scorers

    def rescore(run: Scored, ids: set[str]) -> Scored:
        index, score_truncated = after.settings.index, after.settings.score_truncated
        selected_cases = current_cases.filter(pl.col("id").is_in(ids))
        return score(selected_cases, run, scorers, index=index, score_truncated=score_truncated, keep=["judge"])

    rescored_baseline, rescored_candidate = upgrade_reader_versions(
        rescore(before, shared_ids), rescore(after, candidate_valid_ids)
    )
    stored_baseline = before.select_rows(before.aligned.cases["id"].is_in(shared_ids))
    system = compare(rescored_baseline, rescored_candidate, common=True)
    other_exclusions = {key: value for key, value in system.left_out.items() if key not in left_out}
    system = replace(system, left_out=other_exclusions | {key: ids for key, ids in left_out.items() if ids})
    differences = diff_cases(stored_baseline, rescored_baseline).differences
    differences += find_check_differences(stored_baseline, rescored_baseline)
    changed_outputs = rescored_baseline.outputs.join(stored_baseline.outputs, on=["id", "sample", "status"], how="anti")
    if ids := sorted(set(changed_outputs["id"])):
        differences.append(MeasurementDifference(case_ids=ids, column="status"))
    return Attribution(Comparison(stored_baseline, rescored_baseline, has_same_checks=False), system, differences)


def _find_ids_with_same_input(scored: Scored, cases: pl.DataFrame) -> set[str]:
    """Return the ids in `cases` that `scored` requested with the same input, whether or not it has an output."""
    stale_ids = set(scored.outputs["id"]) - set(scored.source_run.get_current_outputs(cases)["id"])
    return (set(scored.cases["id"]) & set(cases["id"])) - stale_ids


def _find_excluded_ids(baseline: Scored, candidate: Scored, shared_ids: set[str], common: bool) -> dict[str, list[str]]:
    """Return the ids outside `shared_ids`, by cause. Unless `common` is true, there must be none."""
    baseline_ids, candidate_ids = set(baseline.cases["id"]), set(candidate.cases["id"])
    ids_by_cause = {
        "only_baseline": sorted(baseline_ids - candidate_ids),
        "only_candidate": sorted(candidate_ids - baseline_ids),
        "changed": sorted((baseline_ids & candidate_ids) - shared_ids),
    }
    excluded_ids = [case_id for ids in ids_by_cause.values() for case_id in ids]
    if not shared_ids or (excluded_ids and not common):
        hint = "to leave them out, add common=True (--common)" if shared_ids else "they have no case in common"
        raise InputError(
            f"baseline and candidate have different inputs in the cases {format_truncated_list(excluded_ids)}; {hint}"
        )
    return ids_by_cause


def _resolve_candidate_scorers(candidate: Scored) -> list[ScorerLike]:
    scorers, unavailable_specs = resolve_stored_scorers(candidate)
    if names := [spec.name for spec in unavailable_specs if spec.check and not spec.judge]:
        raise InputError(
            f"the candidate was checked by {format_truncated_list(names)}, which a run directory cannot rebuild; "
            "pass the scorers in `scorers`, or name them in eval.toml"
        )
    # Judgments are valid for one run's outputs only, so each run keeps its own.
    return [scorer for scorer in scorers if not (isinstance(scorer, Scorer) and scorer.traits.is_judge)]
