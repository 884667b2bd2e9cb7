"""`compare`: from two scored runs to their flips and paired changes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from evaltools.comparison import compatibility, paired_metrics, pairing
from evaltools.comparison.label_correction import LabelCorrection, build_label_correction, get_judge_specs
from evaltools.comparison.missing_scores import add_lost_samples, mark_escaped_checks
from evaltools.comparison.reader_upgrade import upgrade_reader_versions
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.runs.baselines import find_current_baseline
from evaltools.runs.manifest import diff_manifests
from evaltools.runs.store import FORMAT
from evaltools.scoring.aggregation import iter_slices, join_slice_metrics
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource, resolve_scored
from evaltools.scoring.upgrade import upgrade_scorer_versions


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(DisplayMixin):
    """Two scored runs paired by id, as returned by `compare`.

    Attributes
    ----------
    baseline, candidate : Scored
        The runs, restricted to the cases and samples that are compared.
    left_out : dict
        The cases, samples and columns that the runs do not share.
    has_same_checks : bool
        False if both sides are one run measured in two ways.
    measurement_change : Comparison or None
        The stored baseline against its own outputs, if an evaltools upgrade required rescoring them.
    flips : polars.DataFrame
        Each ``regressed`` or ``fixed`` case, regressions first, with both outputs and reasons. With repeated
        samples, ``flaky`` marks a change that is not significant for that case.
    figures : dict
        The flip counts, both pass rates, and their difference with its 95% interval and two-sided p-value.
    report : dict
        The content of comparison.json.
    manifest_changes : dict
        Each setting in which the manifests differ, with both values.
    """

    baseline: Scored
    candidate: Scored
    left_out: dict[str, Any] = field(default_factory=dict)
    has_same_checks: bool = True
    measurement_change: Comparison | None = None

    view: ClassVar[str] = "comparison.overview"

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """The pass rates `before` and `after` of each checked case, including unscored pairs."""
        return self.candidate.add_sampling_weights(
            pairing.pair_cases(self.baseline, self.candidate, self.has_same_checks)
        )

    @cached_property
    def scored_pairs(self) -> pl.DataFrame:
        """The pairs with a verdict in both runs."""
        return self.pairs.filter(~pl.col("unscored"))

    @cached_property
    def answered_pairs(self) -> pl.DataFrame:
        """The scored pairs whose baseline outputs are all complete. Only these can show a gain."""
        return self.scored_pairs.filter(~pl.col("baseline_missing"))

    @cached_property
    def flips(self) -> pl.DataFrame:
        """Each changed case, regressions first, with both outputs and reasons."""
        return pairing.build_flips_table(self.baseline, self.candidate, self.pairs)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The flip counts, both pass rates, and the change with its interval and p-value."""
        return paired_metrics.compute_paired_metrics(self.scored_pairs)

    @cached_property
    def label_correction(self) -> LabelCorrection | None:
        """The correction of a judged change by labels on a random sample of both runs, if there are enough."""
        if not self.has_same_checks or not get_judge_specs(self.candidate):
            return None
        pairs = self.scored_pairs.filter(~pl.col("baseline_missing") | (pl.col("change") == "regressed"))
        return build_label_correction(self.baseline, self.candidate, pairs)

    @cached_property
    @show_progress("Comparing")
    def report(self) -> dict[str, Any]:
        """The content of comparison.json."""
        baseline, candidate = self.baseline, self.candidate
        baseline_specs = {spec.signature: spec for spec in baseline.specs}
        ignored_columns = set(self.left_out.get("columns", ()))
        shared_specs = [
            spec
            for spec in candidate.specs
            if spec.signature in baseline_specs and ignored_columns.isdisjoint(spec.reads)
        ]
        shared_signatures = {spec.signature for spec in shared_specs}
        unpaired = {
            spec.name for spec in (*baseline.specs, *candidate.specs) if spec.signature not in shared_signatures
        }
        return {
            "format": FORMAT,
            **self.figures,
            **({"corrected": self.label_correction.report} if self.label_correction else {}),
            "unscored": self.pairs.height - self.scored_pairs.height,
            "baseline_missing": self.scored_pairs.height - self.answered_pairs.height,
            **({"measurement_change": self.measurement_change.figures} if self.measurement_change else {}),
            "flaky": int(self.pairs["flaky"].sum()),
            "clusters": self.scored_pairs["cluster"].n_unique() if "cluster" in self.pairs.columns else None,
            "pass_at_k": paired_metrics.summarize_pass_at_k_changes(self.scored_pairs),
            "pass_hat_k": paired_metrics.summarize_pass_at_k_changes(self.scored_pairs, "pass^"),
            "capabilities": {row.pop("capability"): row for row in self.slices().to_dicts()},
            "scorers": {
                spec.name: paired_metrics.compute_scorer_changes(
                    baseline, candidate, baseline_specs[spec.signature], spec
                )
                for spec in sorted(shared_specs, key=lambda spec: spec.name)
            },
            "operations": paired_metrics.compute_operation_changes(baseline, candidate),
            "left_out": self.left_out | ({"scorers": sorted(unpaired)} if unpaired else {}),
            "baseline": {"dataset_version": baseline.dataset_version, "scorer_version": baseline.scorer_version},
            "candidate": {"dataset_version": candidate.dataset_version, "scorer_version": candidate.scorer_version},
        }

    @cached_property
    def manifest_changes(self) -> dict[str, tuple[Any, Any]]:
        """Each setting in which the manifests differ, with both values."""
        return diff_manifests(self.baseline.manifest, self.candidate.manifest)

    def slices(self, by: str | Sequence[str] = "capability") -> pl.DataFrame:
        """Compute the paired change in each slice. The p-values are not corrected for multiple comparisons.

        Parameters
        ----------
        by : str or sequence of str, default "capability"
            Case columns that define the slices.

        Returns
        -------
        polars.DataFrame
            The `by` columns, then the keys of `figures`.
        """
        keys, partitions = iter_slices(self.candidate.cases, self.scored_pairs, by)
        rows = [paired_metrics.compute_paired_metrics(partition) for partition in partitions]
        return join_slice_metrics(keys, pl.DataFrame(rows, schema=paired_metrics.PAIRED_METRICS_SCHEMA))

    def pass_at_k(self, k: int) -> dict[str, Any]:
        """Compute the paired change in pass@k.

        Parameters
        ----------
        k : int
            Number of samples drawn. Every case needs at least `k` in both runs.

        Returns
        -------
        dict
            ``n, baseline, candidate, delta, low, high, p_value``.
        """
        return paired_metrics.compute_pass_at_k_change(self.scored_pairs, k)

    def chart(self, by: str | Sequence[str] = "capability") -> Any:
        """Plot the pass rates of both runs in each slice.

        Parameters
        ----------
        by : str or sequence of str, default "capability"
            Case columns that define the slices.

        Returns
        -------
        altair.Chart
        """
        return self._resolve_view("comparison.chart")(self, by)


def resolve_baseline_and_candidate(baseline: RunSource | None, candidate: RunSource | None) -> tuple[Scored, Scored]:
    """Load both runs. If only one is passed, it is the candidate and the other is the current baseline."""
    if candidate is None:
        baseline, candidate = None, baseline
    return resolve_scored(find_current_baseline() if baseline is None else baseline), resolve_scored(candidate)


@show_progress("Comparing")
def compare(
    baseline: RunSource, candidate: RunSource | None = None, *, common: bool = False, ignore: Collection[str] = ()
) -> Comparison:
    """Pair two scored runs by id, and test the change in the pass rate.

    A run that an older evaltools scored is rescored in memory where necessary; see `Comparison.measurement_change`.

    Parameters
    ----------
    baseline : Scored, Run or path
        The reference run. If `candidate` is omitted, this is the candidate, compared with the current baseline.
    candidate : Scored, Run or path, optional
        The run under test.
    common : bool, default False
        Compare only the cases that are identical in both runs, and list the others in ``left_out``.
    ignore : collection of str, optional
        Case columns that the system produces and that may therefore differ, such as a retrieved ``context``.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If the runs have different cases, labels or checks. `attribute` rescores both with the same ones.

    Examples
    --------
    >>> cases = [{"id": "a", "must_contain": "Paris"}, {"id": "b", "must_contain": "Rome"}]
    >>> baseline = et.score(cases, [{"id": "a", "output": "Paris"}, {"id": "b", "output": "Rome"}])
    >>> candidate = et.score(cases, [{"id": "a", "output": "Paris"}, {"id": "b", "output": "Milan"}])
    >>> comparison = et.compare(baseline, candidate)
    >>> comparison.report["delta"]
    -0.5
    >>> comparison.flips.select("id", "change").rows()
    [('b', 'regressed')]
    """
    stored_baseline, after = resolve_baseline_and_candidate(baseline, candidate)
    compatibility.require_same_judges(stored_baseline, after)
    before, after = upgrade_reader_versions(stored_baseline, after, ignore)
    is_baseline_upgraded = before is not stored_baseline
    if before.sampling_design:
        raise InputError("the baseline stopped early; finish it with et.generate on its directory, then score it")
    if after.sampling_design:  # the other cases were never requested, so they are not missing
        stored_baseline, before = (
            run.select_rows(run.aligned.cases["id"].is_in(after.cases["id"].implode()))
            for run in (stored_baseline, before)
        )
    changes = compatibility.diff_cases(before, after, ignore)
    if changes.differences:
        stored_baseline, before, after = _select_common_cases([stored_baseline, before, after], changes, common)
    before, after, outdated_baseline = upgrade_scorer_versions(before, after)
    measurement_change = None
    if is_baseline_upgraded or outdated_baseline:
        measurement_change = Comparison(stored_baseline, before, has_same_checks=False)
    if differences := compatibility.find_check_differences(before, after):
        raise _make_incomparable_error(differences)
    before, after = add_lost_samples(before, after), add_lost_samples(after, before)
    before, after, dropped_sample_count = compatibility.equalize_sample_counts(
        before, mark_escaped_checks(before, after)
    )
    left_out = {
        "only_baseline": changes.only_baseline,
        "only_candidate": changes.only_candidate,
        "changed": changes.changed_ids,
        "samples": dropped_sample_count,
        "columns": changes.ignored_columns,
    }
    left_out = {key: value for key, value in left_out.items() if value}
    return Comparison(before, after, left_out, measurement_change=measurement_change)


def _select_common_cases(runs: Sequence[Scored], changes: compatibility.CaseChanges, common: bool) -> list[Scored]:
    """Drop the cases in `changes` from `runs`, whose last two are baseline and candidate. This requires `common`."""
    *_, baseline, candidate = runs
    if not common:
        differences = changes.differences + compatibility.find_check_differences(baseline, candidate)
        hint = " To compare only the cases that are the same in both, add common=True (--common)."
        raise _make_incomparable_error(differences, hint)
    excluded_ids = [*changes.only_baseline, *changes.only_candidate, *changes.changed_ids]
    if candidate.cases["id"].is_in(excluded_ids).all():
        details = "; ".join(difference.describe() for difference in changes.differences)
        raise InputError(f"the two runs have no case in common: {details}")
    return [run.select_rows(~run.aligned.cases["id"].is_in(excluded_ids)) for run in runs]


def _make_incomparable_error(differences: Sequence[compatibility.MeasurementDifference], hint: str = "") -> InputError:
    details = "; ".join(difference.describe() for difference in differences)
    return InputError(
        f"baseline and candidate are not comparable: {details}. Rescore both with the same cases and scorers using "
        "et.attribute(baseline, candidate) or `evaltools compare --attribute`, which also shows the effect of the "
        f"measurement change.{hint}"
    )
