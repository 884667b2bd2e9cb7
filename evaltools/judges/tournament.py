"""`tournament`: scheduling, judging and refitting until the goal is reached or the budget is spent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import polars as pl

from evaltools.config import PositiveInt, validate_value
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, RunAborted
from evaltools.files import StrPath
from evaltools.judges.arena import Arena, ModelOutputs
from evaltools.judges.base import Judge
from evaltools.ranking import Ranking, rank
from evaltools.ranking.case_filter import CaseFilter
from evaltools.ranking.match_log import read_match_log
from evaltools.ranking.pair_selection import Goal
from evaltools.ranking.scheduling import ScheduleConfig, Scheduler
from evaltools.scoring.sources import RunSource
from evaltools.tables import Source


@dataclass(frozen=True, repr=False, eq=False)
class Tournament(DisplayMixin):
    """The result of `et.tournament`.

    Attributes
    ----------
    ranking : Ranking
        The ratings, fitted to `matches`.
    matches : DataFrame
        The match log, with each case's segment and cluster, so that `et.rank` reproduces `ranking` from it.
    stopped : {"settled", "exhausted", "budget"}
        Whether the goal was reached, the unresolved pairs ran out of prompts, or the budget was spent.
    resolved_pairs : DataFrame
        `better, worse`: the pairs of models whose order is established.
    arena : Arena
        The arena in which the matches were played, with their `spend`.
    schedule_config : ScheduleConfig
        The `goal`, `by`, `weights` and `seed` arguments.
    """

    arena: Arena
    schedule_config: ScheduleConfig
    stopped: Literal["settled", "exhausted", "budget"]
    resolved_pairs: pl.DataFrame

    view: ClassVar[str] = "ranking.render_tournament"

    @property
    def matches(self) -> pl.DataFrame:
        cases = self.arena.cases
        columns = [name for name in dict.fromkeys((self.schedule_config.by, "cluster")) if name in cases.columns]
        return self.arena.matches.join(cases.select(*columns, prompt_id="id"), "prompt_id", maintain_order="left")

    @cached_property
    def ranking(self) -> Ranking:
        by = self.schedule_config.by
        return rank(self.matches, by=by if by in self.arena.cases.columns and by != "capability" else None)


def tournament(
    cases: Source | RunSource,
    outputs: ModelOutputs,
    judge: Judge,
    to: StrPath,
    budget: int,
    *,
    goal: Goal = "best",
    batch: int = 50,
    by: str = "capability",
    weights: Mapping[str, float] | None = None,
    scope: CaseFilter = "subjective",
    seed: int = 0,
    **options: Any,
) -> Tournament:
    """Find the best model, or the complete order, with adaptively scheduled pairwise matches.

    A repeated call replays the same matches from the cache, so a larger `budget` pays only for the additional ones.

    Parameters
    ----------
    cases : path, DataFrame, list of dict or Run
        The prompts.
    outputs : dict, or a table
        Each model's outputs or run by model name, or one table with a `model` column.
    judge : Judge
        A pairwise judge.
    to : path
        The cache directory for the judge's replies.
    budget : int
        Maximum number of matches. Each takes two requests.
    goal : {"best", "order"}, default "best"
        Whether to stop when the best model is established, or the complete order.
    batch : int, default 50
        Number of matches between refits of the ratings.
    by : str, default "capability"
        The column of the cases that defines segments.
    weights : dict of str to float, optional
        The relative number of matches in each segment, as in `et.ranking.schedule`.
    scope : "subjective", "all" or dict, default "subjective"
        The cases to play, as in `et.judges.Arena`.
    seed : int, default 0
        The seed of the schedule.
    **options
        The request options of `et.judge`, such as `concurrency` and `max_cost`.

    Returns
    -------
    Tournament

    Raises
    ------
    InputError
        If an argument is invalid, or no two models have an output for the same case.
    RunAborted
        If the judge gives no verdict on an entire batch.
    """
    validate_value(budget, PositiveInt, "tournament: budget")
    validate_value(batch, PositiveInt, "tournament: batch")
    config = ScheduleConfig(goal, by, weights, seed)
    arena = Arena(cases, outputs, judge, to, scope=scope, **options)
    if by != "capability" and by not in arena.cases.columns:
        raise InputError(f'the cases have no column "{by}" to read segments from; name another with by=')
    scheduler = Scheduler(arena.models, arena.scope, config, arena.get_shared_prompt_ids)
    clustered_cases = arena.cases if "cluster" in arena.cases.columns else None
    votes, remaining_count = None, budget
    while (schedule := scheduler.schedule_matches(votes, batch)).status == "open" and remaining_count:
        matches = schedule.matches[:remaining_count]
        remaining_count -= len(matches)
        # A batch without any verdict indicates an outage or an unusable judge; continuing would waste the budget.
        if arena.play(matches).is_empty() and (votes is None or len(matches) == batch):
            raise RunAborted(
                f"the judge gave no verdict on {len(matches):,} matches in a row ({arena.unjudged['error'][-1]}); "
                "fix the cause and call again, which reuses the cached verdicts"
            )
        votes = read_match_log(arena.matches, cases=clustered_cases).votes
    if votes is None:
        raise InputError("no two models answered the same case in scope; check the outputs' ids and the weights")
    return Tournament(
        arena, config, "budget" if schedule.status == "open" else schedule.status, schedule.resolved_pairs
    )
