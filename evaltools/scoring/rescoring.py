"""Deciding which scorers to run on a previously scored run, and which stored scores to reuse."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from evaltools.scorers import Scorer
from evaltools.scorers.registry import is_builtin_scorer
from evaltools.scoring.executor import SCORE_TABLE_SCHEMA
from evaltools.scoring.score_table import ScoreTable
from evaltools.scoring.selection import ScorerLike, ScorerSelection, to_scorer_list
from evaltools.scoring.spec import ScorerSpec, get_citation_pattern
from evaltools.tables.records import serialize_rows


class RescoringPlan(NamedTuple):
    """The scorers to run, and the specs of the scorers whose stored scores are copied instead."""

    scorers: list[ScorerLike]
    retained_specs: list[ScorerSpec]


def plan_rescoring(
    previous: ScoreTable | None,
    scorers: ScorerSelection = None,
    add: ScorerSelection = (),
    keep: Collection[str] = (),
    has_new_index: bool = False,
) -> RescoringPlan:
    """Combine the `scorers`, `add` and `keep` arguments of `score` with the scorers of `previous`."""
    if previous is None:
        plan = RescoringPlan(to_scorer_list(scorers), [])
    elif scorers is None:
        plan = resolve_stored_scorers(previous, has_new_index)
    else:
        # Imported scores cannot be requested by name, so they are always retained.
        retained = [spec for spec in previous.specs if spec.traits.is_imported and not spec.rederived]
        kept = [replace(spec, rederived=False) for spec in previous.specs if spec.kind in keep and spec not in retained]
        plan = RescoringPlan(to_scorer_list(scorers), retained + kept)
    return plan._replace(scorers=plan.scorers + to_scorer_list(add or ()))


def resolve_stored_scorers(previous: ScoreTable, has_new_index: bool = False) -> RescoringPlan:
    """Return the scorers of `previous` that are in memory or can be rebuilt, and the specs of the others."""
    plan = RescoringPlan(["defaults"] if previous.settings.defaults else [], [])
    scorers_by_name = {scorer.name: scorer for scorer in previous.scorers}
    for spec in (spec for spec in previous.specs if not spec.default):
        if (scorer := scorers_by_name.get(spec.name) or spec.rebuild_scorer()) is None:
            plan.retained_specs.append(replace(spec, rederived=False))
        elif has_new_index and scorer.traits.uses_index:
            plan.scorers.append(replace(scorer, index=None))  # type: ignore[call-arg]
        else:
            plan.scorers.append(scorer)
    return plan


def get_reusable_scores(
    scorers: Sequence[Scorer], previous: ScoreTable, current: ScoreTable
) -> dict[str, pl.DataFrame]:
    """Return stored scores by scorer name if `scorers` adds a scorer and nothing else changed.

    A rescore that adds no scorer recomputes everything.
    """
    if (
        {scorer.signature for scorer in scorers} <= {spec.signature for spec in previous.specs}
        or {spec.citation_pattern for spec in previous.specs} - {None} != {get_citation_pattern(scorers)} - {None}
        or current.settings.scored_statuses != previous.settings.scored_statuses
        or current.settings.samples != previous.settings.samples
        or not (current.cases.equals(previous.cases) and current.outputs.equals(previous.outputs))
    ):
        return {}
    stored_names = {spec.signature: spec.name for spec in previous.specs if spec.rederived and not spec.traits.is_judge}
    reusable_scores = {}
    for scorer in scorers:
        # A user's function or subclass may read state, such as a file, that its signature omits.
        if is_builtin_scorer(scorer) and scorer.signature in stored_names:
            rows = previous.get_scorer_rows(stored_names[scorer.signature])
            if (rows["value"].is_not_null() | rows["skipped"]).all():  # a scorer that raised is run again
                reusable_scores[scorer.name] = rows.with_columns(scorer=pl.lit(scorer.name))
    return reusable_scores


def copy_stored_scores(spec: ScorerSpec, previous: ScoreTable, current: ScoreTable) -> pl.DataFrame:
    """Return the stored scores of an unavailable scorer, with an error on each row whose inputs changed."""
    current_keys = _build_row_keys(current, spec).with_row_index("row")
    previous_keys = _build_row_keys(previous, spec).with_row_index("previous_row")
    key_names = ["id", "sample", "content", "is_scored"]
    rows = current_keys.join(previous_keys, on=key_names, how="left", maintain_order="left")
    stored_scores = previous.table.filter(pl.col("scorer") == spec.name).rename({"row": "previous_row"})
    unchanged = rows.select("row", "previous_row").join(stored_scores, on="previous_row", maintain_order="left")
    traits = spec.traits
    hint = (
        "import the run again" if traits.is_imported else "judge it again" if traits.is_judge else "pass it in scorers"
    )
    reason = f"this case or its output changed and {spec.name} is not available; {hint}"
    changed = rows.filter(pl.col("previous_row").is_null()).select(
        "row", scorer=pl.lit(spec.name), reason=pl.when("is_scored").then(pl.lit(reason)), skipped=~pl.col("is_scored")
    )
    return pl.concat([SCORE_TABLE_SCHEMA.to_frame(), unchanged.drop("previous_row"), changed], how="diagonal")


def _build_row_keys(scored: ScoreTable, spec: ScorerSpec) -> pl.DataFrame:
    cases, results = scored.aligned
    content = serialize_rows(cases, spec.reads) + serialize_rows(results, results.columns)
    is_scored = pl.col("status").is_in(scored.settings.scored_statuses)
    return results.select("id", "sample", content=content, is_scored=is_scored)
