"""Scoring a growing sample of a suite, each output once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from evaltools.gating.rounds import JudgeStage, run_judges
from evaltools.runs import Run
from evaltools.scorers import Scorer
from evaltools.scoring.executor import SCORE_TABLE_SCHEMA, infer_is_check, score_rows
from evaltools.scoring.score_table import ScoringSettings
from evaltools.scoring.scored import Scored
from evaltools.scoring.selection import SelectedScorer, select_scorers
from evaltools.scoring.spec import build_named_score_specs, build_scorer_spec, get_citation_pattern
from evaltools.tables.reasoning import separate_custom_reasoning


@dataclass(eq=False)
class SampleScorer:
    """Scores a run after each round, and keeps the scores of earlier rounds.

    Scorers are prepared on `suite`. What they infer from the cases, such as the labels of `classification`, would
    otherwise differ between the sample and a complete run.
    """

    suite: pl.DataFrame
    scorers: Sequence[Any]
    settings: ScoringSettings
    _selected: list[SelectedScorer] = field(default_factory=list)
    _previous: Scored | None = None

    def score_run(self, run: Run, requested_ids: pl.Series) -> Scored:
        """Return the scores of `run`, in which only `requested_ids` have changed since the previous call."""
        settings = replace(
            self.settings,
            defaults="defaults" in self.scorers,
            prices=run.manifest.get("prices"),
            samples=run.samples_per_case,
        )
        outputs = separate_custom_reasoning(run.get_current_outputs(run.cases), settings.reasoning_tags)
        unscored = Scored(run.cases, outputs, SCORE_TABLE_SCHEMA.to_frame(), (), settings, run)
        result_columns, previous = unscored.aligned.results.columns, self._previous
        has_judges = any(isinstance(item, JudgeStage) for item in self.scorers)
        # A new output column may enable a default scorer.
        if previous is None or has_judges or previous.aligned.results.columns != result_columns:
            requested = run_judges(run, self.scorers, settings.score_truncated)
            self._selected = select_scorers(requested, self.suite, result_columns, settings.index, is_subset=True)
        scorers = tuple(scorer for scorer, _ in self._selected)
        # A judge has its own cache, and retries the judgments that failed in an earlier round.
        signatures = {spec.signature for spec in previous.specs if not spec.traits.is_judge} if previous else set()
        reused = [scorer for scorer in scorers if scorer.signature in signatures]
        is_new = unscored.aligned.results["id"].is_in(requested_ids.implode())
        others = [scorer for scorer in scorers if scorer.signature not in signatures]
        tables = [_score_masked_rows(unscored, others, scorers, is_new | True)] if others else []
        if previous and reused:
            tables += [
                _score_masked_rows(unscored, reused, scorers, is_new),
                _reindex_scores(previous, reused, unscored, requested_ids),
            ]
        table = pl.concat(tables).sort("row", maintain_order=True)
        specs = [
            replace(build_scorer_spec(scorer, is_default, self.suite), check=infer_is_check(scorer, table))
            for scorer, is_default in self._selected
        ]
        specs += build_named_score_specs(specs, table)
        self._previous = unscored.replace_fields(table=table, specs=tuple(specs), scorers=scorers)
        return self._previous


def _score_masked_rows(
    unscored: Scored, scorers: Sequence[Scorer], all_scorers: Sequence[Scorer], mask: pl.Series
) -> pl.DataFrame:
    """Return the score table of `scorers` for the aligned rows where `mask` is true."""
    cases, results = (frame.filter(mask) for frame in unscored.aligned)
    # Alignment drops all-null columns, but a user's function may still look them up.
    results = pl.concat([results, unscored.outputs.clear()], how="diagonal")
    pattern = get_citation_pattern(all_scorers)
    table = score_rows(scorers, cases, results, unscored.settings.scored_statuses, citation_pattern=pattern)
    return table.with_columns(row=mask.arg_true().gather(table["row"]))


def _reindex_scores(
    previous: Scored, scorers: Sequence[Scorer], current: Scored, requested_ids: pl.Series
) -> pl.DataFrame:
    """Return the scores of `previous` by `scorers` outside `requested_ids`, with the row indices of `current`."""
    signatures = {scorer.signature for scorer in scorers}
    source_names = {spec.name for spec in previous.specs if spec.signature in signatures}
    names = [spec.name for spec in previous.specs if spec.source_name in source_names]
    was_kept, is_kept = (~run.aligned.results["id"].is_in(requested_ids.implode()) for run in (previous, current))
    table = previous.table.filter(was_kept.gather(previous.table["row"]) & previous.table["scorer"].is_in(names))
    return table.with_columns(row=is_kept.arg_true().gather(was_kept.cum_sum().gather(table["row"]) - 1))
