"""`schedule`: the next matches to play, each a pair of models and a prompt."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from evaltools.config import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_field_types, validate_value
from evaltools.display import DisplayMixin
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.ranking.case_filter import CaseFilter, FilteredCases, filter_cases
from evaltools.ranking.match_columns import encode_column
from evaltools.ranking.match_log import BLANK_LABEL, MatchLog, filter_by_judge, read_match_log
from evaltools.ranking.pair_selection import Goal, Pair, PairingState
from evaltools.ranking.votes import BoolArray, Votes, make_unweighted_votes
from evaltools.stats.validation import FloatArray
from evaltools.tables import Source, read_cases, sort_by_id
from evaltools.tables.columns import ColumnMapping

Match = tuple[str, str, str]
"""A prompt's id and two models."""
Status = Literal["open", "settled", "exhausted"]


@dataclass(frozen=True)
class ScheduleConfig:
    goal: Goal = "best"
    by: str = "capability"
    weights: Mapping[str, NonNegativeFloat] | None = None
    """The relative sampling weight of each segment's prompts; 1 for a segment that is not listed."""
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        validate_field_types(self, "schedule")

    def compute_prompt_weights(self, cases: pl.DataFrame) -> FloatArray:
        if not self.weights:
            return np.ones(cases.height)
        if self.by not in cases.columns:
            raise make_unknown_name_error("column of the cases,", self.by, cases.columns)
        segments, weights = encode_column(cases[self.by]), {str(name): weight for name, weight in self.weights.items()}
        if unknown_names := weights.keys() - {*segments.names, BLANK_LABEL}:
            raise make_unknown_name_error(f"segment of {self.by} in scope,", min(unknown_names), segments.names)
        return segments.map_values({name: weights.get(name, 1) for name in segments.names}, weights.get(BLANK_LABEL, 1))


@dataclass(frozen=True, repr=False, eq=False)
class Schedule(DisplayMixin):
    """The result of `schedule`.

    Attributes
    ----------
    table : polars.DataFrame
        ``prompt_id, model_a, model_b, reason``, with the two models in random order.
    status : {"open", "settled", "exhausted"}
        ``"settled"`` if the goal is reached; ``"exhausted"`` if the unresolved pairs have played every prompt.
    resolved_pairs : polars.DataFrame
        ``better, worse``: the pairs that need no more votes.
    excluded_counts : dict of str to int
        The number of cases that `scope` excluded, by cause.
    """

    table: pl.DataFrame
    status: Status
    resolved_pairs: pl.DataFrame
    excluded_counts: Mapping[str, int]

    view: ClassVar[str] = "ranking.render_schedule"

    @property
    def matches(self) -> list[Match]:
        """`(prompt_id, model_a, model_b)` tuples, as `Arena.play` takes them."""
        return self.table.select("prompt_id", "model_a", "model_b").rows()


class Scheduler:
    """Schedules each pair on each prompt at most once, since a judge would repeat its verdict."""

    def __init__(
        self,
        models: Iterable[str],
        scope: FilteredCases,
        config: ScheduleConfig,
        get_prompt_ids: Callable[[str, str], Sequence[str]] | None = None,
    ) -> None:
        """`get_prompt_ids` returns the ids on which two models can play; by default all."""
        self.models, self.schedule_config = tuple(sorted(set(models))), config
        if len(self.models) < 2:
            raise InputError(f"a schedule needs at least two models, got {len(self.models)}; list them in models")
        cases = sort_by_id(scope.cases)
        self._excluded_counts, self._get_prompt_ids = scope.left_out, get_prompt_ids
        self._prompt_ids, self._weights = cases["id"], config.compute_prompt_weights(cases)
        self._row_by_prompt_id = {name: row for row, name in enumerate(self._prompt_ids)}
        self._code_by_model = {name: code for code, name in enumerate(self.models)}
        self._used_rows: dict[Pair, set[int]] = defaultdict(set)
        self._use_counts = np.zeros(len(self._prompt_ids))
        self._playable: BoolArray = ~np.eye(len(self.models), dtype=bool)

    def record_played_matches(self, matches: Iterable[Match]) -> None:
        """Exclude `matches`, which were played elsewhere, from future schedules."""
        for prompt, a, b in matches:
            if prompt in self._row_by_prompt_id:
                first, second = sorted((self._code_by_model[a], self._code_by_model[b]))
                self._record_usage((first, second), [self._row_by_prompt_id[prompt]])

    def schedule_matches(self, votes: Votes | None, n: int) -> Schedule:
        """Return up to `n` further matches, given `votes`."""
        empty = np.empty(0, dtype=np.intp)
        votes = (
            make_unweighted_votes(self.models, empty, empty, np.empty(0))
            if votes is None
            else votes.reindex_models(self.models)
        )
        state = PairingState(votes, self.schedule_config.goal)
        rng = np.random.default_rng([self.schedule_config.seed, int(self._use_counts.sum())])
        rows = self._assign_prompts(state.select_anchor_pairs(self._playable)[:n], "anchor", rng)
        while len(rows) < n and (pairs := state.sample_pairs(n - len(rows), self._playable, rng)):
            rows += self._assign_prompts(pairs, self.schedule_config.goal, rng)
        names = np.array(self.models)
        better, worse = np.nonzero(state.dominance_matrix)
        return Schedule(
            pl.DataFrame(rows, dict.fromkeys(("prompt_id", "model_a", "model_b", "reason"), pl.String), orient="row"),
            "open" if rows else "exhausted" if state.unresolved_pairs.any() else "settled",
            pl.DataFrame({"better": names[better], "worse": names[worse]}),
            self._excluded_counts,
        )

    def _assign_prompts(self, pairs: list[Pair], reason: str, rng: np.random.Generator) -> list[tuple[str, ...]]:
        """Assign each pair the least used prompts, relative to their weights: a new prompt is more informative."""
        rows: list[tuple[str, ...]] = []
        for pair, match_count in Counter((min(pair), max(pair)) for pair in pairs).items():
            names = [self.models[model] for model in pair]
            is_available = self._weights > 0
            if self._get_prompt_ids is not None:
                is_available &= self._prompt_ids.is_in(self._get_prompt_ids(*names)).to_numpy()
            is_available[list(self._used_rows[pair])] = False
            available_rows = np.flatnonzero(is_available)
            if len(available_rows) <= match_count:
                self._playable[pair] = self._playable[pair[::-1]] = False
            priority = (self._use_counts[available_rows] + rng.random(len(available_rows))) / self._weights[
                available_rows
            ]
            selected_rows = available_rows[np.argsort(priority)[:match_count]].tolist()
            self._record_usage(pair, selected_rows)
            rows += [(self._prompt_ids[row], *names[:: rng.choice([1, -1])], reason) for row in selected_rows]
        return [rows[index] for index in rng.permutation(len(rows))]

    def _record_usage(self, pair: Pair, rows: list[int]) -> None:
        self._used_rows[pair].update(rows)
        self._use_counts[rows] += 1


def _list_played_matches(log: MatchLog) -> Iterable[Match]:
    if not log.has_column("prompt_id"):
        return ()
    prompts, votes = log.get_encoded_column("prompt_id"), log.votes
    ids, names = np.array([*prompts.names, ""], dtype=object), np.array(votes.models, dtype=object)
    return zip(ids[prompts.codes], names[votes.a], names[votes.b], strict=True)


def schedule(
    cases: Source,
    matches: Source | None = None,
    n: int = 50,
    *,
    models: Iterable[str] = (),
    goal: Goal = "best",
    by: str = "capability",
    weights: Mapping[str, float] | None = None,
    scope: CaseFilter = "subjective",
    columns: ColumnMapping = None,
    judge: str | None = None,
    pool: bool = False,
    seed: int = 0,
) -> Schedule:
    """Select the most informative matches to play next.

    Parameters
    ----------
    cases : path, DataFrame or list of dict
        The prompts.
    matches : path, DataFrame or list of dict, optional
        The match log so far, as for `rank`. None of its matches is scheduled again.
    n : int, default 50
        Maximum number of matches.
    models : iterable of str, optional
        Models that are not yet in `matches`.
    goal : {"best", "order"}, default "best"
        Whether to identify the best model or the complete order.
    by : str, default "capability"
        The column of `cases` whose values are the keys of `weights`.
    weights : dict of str to float, optional
        Relative sampling weight of each segment's prompts; 1 if not listed.
    scope : {"subjective", "all"} or dict, default "subjective"
        The eligible cases: those with no objective check, all, or the former filtered by column values.
    columns : dict of str to str, optional
        Maps column names in `matches` to the standard names.
    judge : str, optional
        The judge version to use, if `matches` contains several.
    pool : bool, default False
        Whether to pool the votes of several judge versions.
    seed : int, default 0
        Random seed.

    Returns
    -------
    Schedule

    Examples
    --------
    >>> cases = [{"input": f"Write haiku {number}."} for number in range(20)]
    >>> plan = et.ranking.schedule(cases, n=6, models=["A", "B", "C"])
    >>> plan.status, len(plan.matches)
    ('open', 6)
    """
    validate_value(n, PositiveInt, "schedule: n")
    case_table, model_names = read_cases(cases), [models] if isinstance(models, str) else list(models)
    filtered_cases, config = filter_cases(case_table, scope), ScheduleConfig(goal, by, weights, seed)
    if matches is None or (isinstance(matches, pl.DataFrame | list) and not len(matches)):
        return Scheduler(model_names, filtered_cases, config).schedule_matches(None, n)
    log = filter_by_judge(
        read_match_log(matches, columns, case_table if "cluster" in case_table.columns else None), judge, pool
    )
    scheduler = Scheduler([*log.votes.models, *model_names], filtered_cases, config)
    scheduler.record_played_matches(_list_played_matches(log))
    return scheduler.schedule_matches(log.votes, n)
