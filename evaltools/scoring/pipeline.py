"""`score`: from cases and outputs to a `Scored`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from evaltools.config import validate_field_types
from evaltools.errors import InputError
from evaltools.progress import show_progress
from evaltools.runs.prices import resolve_prices
from evaltools.scorers import Scorer
from evaltools.scoring.executor import SCORE_TABLE_SCHEMA, infer_is_check, score_rows
from evaltools.scoring.rescoring import (
    RescoringPlan,
    copy_stored_scores,
    get_reusable_scores,
    plan_rescoring,
)
from evaltools.scoring.score_table import ReaderVersions, ScoringSettings
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import ScorerSelection, select_scorers
from evaltools.scoring.sources import (
    RunSource,
    resolve_source,
)
from evaltools.scoring.spec import build_named_score_specs, build_scorer_spec, get_citation_pattern
from evaltools.tables import Source
from evaltools.tables.documents import read_index
from evaltools.text.reasoning import parse_reasoning_tags


@show_progress("Scoring")
def score(
    cases: Source | RunSource,
    outputs: Source | RunSource | None = None,
    scorers: ScorerSelection = None,
    *,
    columns: Mapping[str, str] | None = None,
    index: Source | Iterable[str] | None = None,
    prices: Mapping[str, Any] | None = None,
    score_truncated: bool | None = None,
    samples: int | None = None,
    reasoning_tags: Sequence[Sequence[str]] | None = None,
    add: ScorerSelection = (),
    keep: Collection[str] = (),
    client: Any = None,
) -> Scored:
    """Score outputs against their cases.

    A run that was scored before keeps its scorers and settings, except those passed here.

    Parameters
    ----------
    cases : path, DataFrame, list of dict, Run or Scored
        The cases. Without `outputs`, a table that holds both, or a run or its directory.
    outputs : path, DataFrame, list of dict, Run or Scored, optional
        The outputs, joined to `cases` on ``id``.
    scorers : str, Scorer, callable or list of these, optional
        The scorers to run. None, or ``"defaults"`` in the list, selects the model-free scorers that the columns
        of `cases` call for.
    columns : dict of str to str, optional
        Maps column names in the tables to evaltools' names, such as ``{"question": "input"}``.
    index : path, DataFrame or iterable of str, optional
        The document ids that citations may name. It enables the default citation scorers.
    prices : dict, optional
        Price per million tokens, such as ``{"input": 2.5, "output": 10}``, or one such dict for each model name.
    score_truncated : bool, optional
        Score outputs that reached the token limit. By default they count as not passed.
    samples : int, optional
        Number of samples requested for each case of a table, so that absent ones count as missing.
    reasoning_tags : list of (str, str), optional
        Opening and closing tags of reasoning blocks, besides the built-in ones, such as ``[("<plan>", "</plan>")]``.
    add : str, Scorer, callable or list of these, optional
        Scorers to run in addition to `scorers`, or to the stored scorers of a run.
    keep : collection of str, optional
        Scorer kinds, such as ``"judge"``, whose stored scores are retained when `scorers` is passed.
    client : dask.distributed.Client, optional
        A Dask cluster to score on. By default, the local CPUs.

    Returns
    -------
    Scored
        Nothing is written until `Scored.save` is called.

    Raises
    ------
    InputError
        If a table, a scorer or a setting is invalid.

    Examples
    --------
    >>> cases = [{"id": "a", "must_contain": "Paris"}, {"id": "b", "must_contain": "Rome"}]
    >>> outputs = [{"id": "a", "output": "It is Paris."}, {"id": "b", "output": "Milan"}]
    >>> scored = et.score(cases, outputs)
    >>> scored.report["micro"]["rate"]
    0.5
    >>> scored.failures["id"].to_list()
    ['b']
    """
    tags = None if reasoning_tags is None else parse_reasoning_tags(reasoning_tags)
    case_frame, output_frame, run, previous = resolve_source(cases, outputs, columns, tags)
    resolve_prices(prices, None)
    plan = plan_rescoring(previous, scorers, add, keep, has_new_index=index is not None)
    inherited = previous.settings if previous else ScoringSettings(prices=run.manifest.get("prices") if run else None)
    settings = ScoringSettings(
        defaults="defaults" in plan.scorers,
        index=inherited.index if index is None else read_index(index),
        prices=inherited.prices if prices is None else dict(prices),
        score_truncated=inherited.score_truncated if score_truncated is None else score_truncated,
        samples=(run.samples_per_case if run else None) or samples or inherited.samples,
        reasoning_tags=(inherited.reasoning_tags if tags is None else tags) or None,
    )
    validate_field_types(settings, "score")
    if settings.samples is not None and (output_frame["sample"] >= settings.samples).any():
        raise InputError(f"samples is {settings.samples}, but the outputs have more; number them from 0, or raise it")
    # Stored tables are not parsed from their source again, so they keep their reader version.
    versions = previous.reader_versions if previous else ReaderVersions()
    versions = ReaderVersions(cases=(versions if outputs is None else ReaderVersions()).cases, outputs=versions.outputs)
    unscored = Scored(
        case_frame, output_frame, SCORE_TABLE_SCHEMA.to_frame(), (), settings, run, reader_versions=versions
    )
    return _execute_plan(plan, unscored, previous, client)


def _execute_plan(plan: RescoringPlan, unscored: Scored, previous: Scored | None, client: Any) -> Scored:
    """Return `unscored` with the scores that `plan` computes, reuses or copies from `previous`."""
    selected = []
    if plan.scorers or not plan.retained_specs:
        result_columns, is_stored = unscored.aligned.results.columns, bool(previous or unscored.run)
        selected = select_scorers(plan.scorers, unscored.cases, result_columns, unscored.settings.index, is_stored)
    scorers = tuple(scorer for scorer, _ in selected)
    table = _compute_scores(scorers, unscored, previous, client)
    specs = [
        replace(build_scorer_spec(scorer, is_default, unscored.cases), check=infer_is_check(scorer, table))
        for scorer, is_default in selected
    ]
    specs += build_named_score_specs(specs, table)
    names = {spec.name for spec in specs}
    retained_specs = [spec for spec in plan.retained_specs if names.isdisjoint((spec.name, spec.source_name))]
    if previous:
        table = pl.concat([table, *(copy_stored_scores(spec, previous, unscored) for spec in retained_specs)])
    return unscored.replace_fields(table=table, specs=(*specs, *retained_specs), scorers=scorers)


def _compute_scores(scorers: Sequence[Scorer], unscored: Scored, previous: Scored | None, client: Any) -> pl.DataFrame:
    cases, results = unscored.aligned
    reused_scores = get_reusable_scores(scorers, previous, unscored) if previous else {}
    # Alignment drops all-null columns, but a user's function may still look them up.
    null_columns = [
        pl.lit(None, dtype).alias(name)
        for name, dtype in unscored.outputs.schema.items()
        if name not in results.columns
    ]
    table = score_rows(
        [scorer for scorer in scorers if scorer.name not in reused_scores],
        cases,
        results.with_columns(null_columns),
        unscored.settings.scored_statuses,
        citation_pattern=get_citation_pattern(scorers),
        client=client,
    )
    return pl.concat([table, *reused_scores.values()])
