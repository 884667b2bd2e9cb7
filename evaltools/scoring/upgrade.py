"""Rescoring stored outputs in memory when two runs differ only in the versions of built-in scorers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl

from evaltools.errors import InputError
from evaltools.scorers import Scorer
from evaltools.scoring import selection
from evaltools.scoring.alignment import align_cases_and_outputs
from evaltools.scoring.executor import score_rows
from evaltools.scoring.scored import Scored
from evaltools.scoring.spec import ScorerSpec, build_scorer_spec, get_citation_pattern
from evaltools.tables.reasoning import separate_reasoning


class UpgradedRuns(NamedTuple):
    """Both runs after an upgrade, and the original baseline if it was rescored."""

    baseline: Scored
    candidate: Scored
    stored_baseline: Scored | None


def upgrade_scorer_versions(baseline: Scored, candidate: Scored) -> UpgradedRuns:
    """Rescore with the installed built-in scorers wherever the two runs have different versions of one.

    Nothing is written. Functions, judges, imported scorers and scorers whose settings differ keep their scores.
    """
    if _get_signatures(baseline) == _get_signatures(candidate):
        return UpgradedRuns(baseline, candidate, None)
    baseline_scorers = _build_installed_scorers(baseline, candidate, "baseline")
    candidate_scorers = _build_installed_scorers(candidate, baseline, "candidate")
    upgraded_baseline = _rescore_outdated(baseline, baseline_scorers, candidate_scorers.values(), "baseline")
    upgraded_candidate = _rescore_outdated(candidate, candidate_scorers, baseline_scorers.values(), "candidate")
    return UpgradedRuns(upgraded_baseline, upgraded_candidate, None if upgraded_baseline is baseline else baseline)


def upgrade_reasoning(scored: Scored, other: Scored, side: str) -> Scored:
    """Separate the reasoning that an older reader than that of `other` left in the outputs of `scored`, and rescore.

    Outdated scorers are left to `upgrade_scorer_versions`. Judges and unavailable functions keep their scores.
    """

    def rescore(full_run: Scored) -> Scored:
        if "reasoning" not in full_run.outputs.columns:
            return full_run
        outputs = separate_reasoning(full_run.outputs)
        if outputs["output"].equals(full_run.outputs["output"]):
            return full_run
        supplied = {scorer.signature: scorer for scorer in other.scorers if not scorer.traits.is_judge}
        scorers = {}
        for spec in full_run.specs:
            scorer = supplied.get(spec.signature) or spec.try_rebuild()
            if (
                scorer
                and not spec.traits.is_imported
                and (scorer := scorer.prepare(full_run.cases)).signature == spec.signature
            ):
                scorers[spec.name] = scorer
        aligned = align_cases_and_outputs(full_run.cases, outputs, full_run.settings.samples)
        separated = full_run.replace_fields(aligned=aligned, outputs=outputs, is_subset=True)
        return _replace_scores(separated, scorers, side).replace_fields(specs=full_run.specs)

    is_outdated = scored.reader_versions.reasoning < other.reader_versions.reasoning
    return apply_to_full_run(scored, rescore) if is_outdated else scored


def apply_to_full_run(scored: Scored, transform: Callable[[Scored], Scored]) -> Scored:
    """Apply `transform` to `scored`; for a subset, to its parent, on which the gate evaluates its hard limits."""
    if scored.parent is None:
        return transform(scored)
    if (parent := transform(scored.parent)) is scored.parent:
        return scored
    selected_keys = scored.aligned.results.select("id", "sample", is_selected=True)
    parent_keys = parent.aligned.results.select("id", "sample")
    mask = parent_keys.join(selected_keys, on=["id", "sample"], how="left", maintain_order="left")["is_selected"]
    return parent.select_rows(mask.fill_null(False))


def _get_signatures(scored: Scored) -> set[str]:
    return {spec.signature for spec in scored.specs}


def _build_installed_scorers(scored: Scored, other: Scored, side: str) -> dict[str, Scorer]:
    """Return by name the installed scorers for those specs of `scored` that `other` may have in another version."""
    full_run = scored.parent or scored
    shared_signatures = _get_signatures(scored) & _get_signatures(other)
    unmatched_specs = [spec for spec in other.specs if spec.signature not in shared_signatures]
    unmatched_kinds = {spec.kind for spec in unmatched_specs}
    defaults = _build_defaults(full_run)
    scorers = {}
    for spec in scored.specs:
        if spec.signature not in shared_signatures and spec.kind in unmatched_kinds:
            with _handle_upgrade_error(spec, side):
                if scorer := (defaults.get(spec.name) if spec.default else None) or spec.rebuild_scorer():
                    scorers[spec.name] = scorer.prepare(full_run.cases)
    # The default set may have gained a scorer since one of the runs was scored.
    names, other_names = ({spec.name for spec in run.specs} for run in (scored, other))
    added_names = {spec.name for spec in unmatched_specs if spec.default} - names
    added_names |= {spec.name for spec in scored.specs if spec.default and other.settings.defaults} - other_names
    return scorers | {name: defaults[name].prepare(full_run.cases) for name in sorted(added_names & defaults.keys())}


def _build_defaults(scored: Scored) -> dict[str, Scorer]:
    if not scored.settings.defaults:
        return {}
    scorers = selection.select_defaults(
        scored.cases, scored.aligned.results.columns, scored.settings.index, get_citation_pattern(scored.specs)
    )
    return {scorer.name: scorer for scorer in scorers}


def _rescore_outdated(
    scored: Scored, scorers: Mapping[str, Scorer], counterparts: Collection[Scorer], side: str
) -> Scored:
    """Rescore with those `scorers` that are outdated in `scored` and have the settings of one of `counterparts`."""
    expected_signatures = {scorer.signature for scorer in counterparts} - _get_signatures(scored)
    updates = {name: scorer for name, scorer in scorers.items() if scorer.signature in expected_signatures}
    return apply_to_full_run(scored, lambda full_run: _replace_scores(full_run, updates, side))


def _replace_scores(scored: Scored, scorers: Mapping[str, Scorer], side: str) -> Scored:
    specs, tables = {spec.name: spec for spec in scored.specs}, {}
    statuses, citation_pattern = scored.settings.scored_statuses, get_citation_pattern(scored.specs)
    for name, scorer in scorers.items():
        renamed = selection.rename_scorer(scorer, name)
        spec = build_scorer_spec(renamed, name not in specs or specs[name].default, scored.cases)
        with _handle_upgrade_error(specs.get(name, spec), side):
            tables[name] = score_rows([renamed], *scored.aligned, statuses, citation_pattern=citation_pattern)
            specs[name] = spec
    if not tables:
        return scored
    table = pl.concat([scored.table.filter(~pl.col("scorer").is_in(list(tables))), *tables.values()])
    return scored.replace_fields(table=table, specs=tuple(specs.values()))


@contextmanager
def _handle_upgrade_error(spec: ScorerSpec, side: str) -> Iterator[None]:
    """Add context to an error in rescoring a check. A diagnostic decides nothing, so it keeps its stored scores."""
    try:
        yield
    except InputError as error:
        if spec.check:
            raise InputError(
                f"the {side} was scored by {spec.signature}, and rescoring it with the installed version of "
                f"{spec.kind} failed: {error}. If a newer evaltools scored that run, upgrade evaltools; to rescore "
                "both runs with the candidate's settings, use et.attribute or `evaltools compare --attribute`"
            ) from error
