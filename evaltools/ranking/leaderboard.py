"""`rank`: a leaderboard from a match log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar
from unicodedata import normalize

import numpy as np
import polars as pl

from evaltools.display import DisplayMixin
from evaltools.errors import InputError, format_alternatives, format_truncated_list, make_unknown_name_error
from evaltools.progress import show_progress
from evaltools.ranking.bradley_terry import PRIOR_STD_POINTS
from evaltools.ranking.decision import SwapDecision, SwapRule, decide_swap
from evaltools.ranking.diagnostics import RankingDiagnostics
from evaltools.ranking.match_log import filter_by_judge, read_match_log
from evaltools.ranking.ratings import RatingMethod, Ratings, RatingSettings, round_report_floats
from evaltools.runs.store import FORMAT
from evaltools.tables import Source
from evaltools.tables.columns import ColumnMapping
from evaltools.text.figures import format_count


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(DisplayMixin):
    """The result of `rank`, on the Elo scale: 400 points is odds of 10 to 1, and each group's mean is 1000.

    Attributes
    ----------
    ratings : Ratings
        The fitted ratings and their votes.
    by : str or None
        The column that holds each vote's segment.
    """

    ratings: Ratings
    by: str | None = None

    view: ClassVar[str] = "ranking.render_ranking"

    @property
    def table(self) -> pl.DataFrame:
        """`model, rating, low, high, n, rank, best_rank, worst_rank, group`, sorted by group and then best first."""
        return self.ratings.table

    @property
    def groups(self) -> list[list[str]]:
        """The connected components of the match graph. Ratings in different groups are not comparable."""
        return [group["model"].to_list() for group in self.table.partition_by("group")]

    @property
    def effects(self) -> dict[str, dict[str, float | None]]:
        """For each control, its effect in rating `points`, with the interval `low` to `high`."""
        return self.ratings.effects

    @cached_property
    def win_probabilities(self) -> pl.DataFrame:
        """The probability that the row's model beats the column's, a tie counting half. Null between groups."""
        names, order = self.table["model"], self.ratings.order
        matrix = self.ratings.win_probabilities[np.ix_(order, order)]
        columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(names, matrix.T, strict=True)]
        return pl.DataFrame([names.alias("" if "model" in names else "model"), *columns])

    def win_probability(self, model: str, opponent: str) -> float:
        """Return the probability that `model` beats `opponent`, a tie counting half.

        Parameters
        ----------
        model, opponent : str
            Names of ranked models.

        Returns
        -------
        float

        Raises
        ------
        InputError
            If a model is unknown, or the two are in different groups.
        """
        first, second = (self._get_model_index(name) for name in (model, opponent))
        if not self.ratings.fit.connected_mask[first, second]:
            raise InputError(f'no chain of votes links "{model}" and "{opponent}"; add matches between their groups')
        return float(self.ratings.win_probabilities[first, second])

    @cached_property
    def segments(self) -> dict[str, Ranking]:
        """A ranking for each value of the column `by`."""
        logs = self.ratings.match_log.split_by_column(self.by) if self.by else {}
        return {name: Ranking(Ratings(log, self.ratings.settings)) for name, log in logs.items()}

    @cached_property
    def checks(self) -> RankingDiagnostics:
        """Diagnostics: held-out fit, stability, cycles, position and length bias, and uninformative prompts."""
        return RankingDiagnostics(self.ratings)

    def decide(
        self,
        incumbent: str,
        challenger: str | None = None,
        *,
        core: Sequence[str] | str | None = None,
        threshold: float = 0.55,
        cost_ratio: float = 1.0,
        per_doubling: float = 0.05,
    ) -> SwapDecision:
        """Test whether `challenger` should replace `incumbent`.

        The challenger's win probability must significantly exceed the threshold overall and on each core segment.

        Parameters
        ----------
        incumbent : str
            The current model.
        challenger : str, optional
            The proposed replacement. By default the best other model, with a correction for that selection.
        core : str or list of str, optional
            The segments (values of `by`) on which the challenger must also win. By default all.
        threshold : float, default 0.55
            The win probability to exceed, in (0, 1).
        cost_ratio : float, default 1
            The challenger's cost divided by the incumbent's.
        per_doubling : float, default 0.05
            The increase in `threshold` for each doubling of `cost_ratio` above 1.

        Returns
        -------
        SwapDecision

        Examples
        --------
        >>> ranking = et.rank(et.ranking.simulate({"old": 1000, "new": 1200}, 500))
        >>> ranking.decide("old", "new").verdict
        'swap'
        """
        is_connected = self.ratings.fit.connected_mask[self._get_model_index(incumbent)]
        candidates = [
            name for name in self.table["model"] if name != incumbent and is_connected[self._get_model_index(name)]
        ]
        if challenger == incumbent:
            raise InputError(f'"{incumbent}" is both incumbent and challenger; name two models')
        if challenger is not None:
            self._get_model_index(challenger)
        segment_names = list(self.segments) if core is None else _to_name_list(core)
        if segment_names and self.by is None:
            raise InputError('core requires a segment column; call rank with by="your column" (--by)')
        if unknown_names := set(segment_names) - self.segments.keys():
            raise make_unknown_name_error(f"segment of {self.by},", min(unknown_names), self.segments)
        # Selecting the best of several models biases its estimate, so alpha is divided among the candidates.
        rule = SwapRule(threshold, cost_ratio, per_doubling, len(candidates) if challenger is None else 1)
        segments = {name: self.segments[name].ratings for name in segment_names}
        return decide_swap(self.ratings, segments, incumbent, candidates[0] if challenger is None else challenger, rule)

    def chart(self) -> Any:
        """Return an Altair chart of the ratings and their intervals."""
        return self._resolve_view("ranking.build_ranking_chart")(self)

    @cached_property
    def notes(self) -> list[str]:
        """Caveats on the table: disconnected groups, a prior, missing intervals, pooled judges and similar names."""
        log, fit, notes = self.ratings.match_log, self.ratings.fit, []
        if len(groups := self.groups) > 1:
            group_list = "; ".join(
                f"({number}) {format_truncated_list(names, 4)}" for number, names in enumerate(groups[:6], 1)
            )
            notes.append(
                f"{len(groups)} groups of models never met, and are not ranked against each other: {group_list}."
            )
        if fit.prior_precision.any():
            notes.append(
                f"The plain fit does not exist, because {self._describe_separation()}. A weak normal prior, "
                f"with a standard deviation of {PRIOR_STD_POINTS} points, keeps the ratings finite."
            )
        if len(models_without_interval := self.table.filter(pl.col("low").is_null())["model"]):
            notes.append(
                f"No interval for {format_truncated_list(models_without_interval.to_list())}: "
                "one prompt cannot show how much prompts differ."
            )
        if len(judges := log.judges.names) > 1:
            notes.append(
                f"Votes from {format_count(len(judges), 'judge version')} are pooled: {format_truncated_list(judges)}."
            )
        normalized_names = {name: normalize("NFKC", name).casefold().rstrip(".") for name in log.votes.models}
        name_counts = Counter(normalized_names.values())
        if similar_names := [name for name in normalized_names if name_counts[normalized_names[name]] > 1]:
            notes.append(
                f"These names look alike, but are ranked as different models: {format_truncated_list(similar_names)}."
            )
        return notes

    def _describe_separation(self) -> str:
        votes, fit = self.ratings.votes.aggregated, self.ratings.fit
        if fit.prior_precision[votes.model_count :].any():
            return "a control predicts some votes without fail"
        wins = votes.sum_by_pair(votes.score) + votes.sum_by_pair(1 - votes.score).T
        counts_by_cause = {"never lost": wins.sum(axis=0), "never won": wins.sum(axis=1)}
        models_by_cause = {
            cause: [votes.models[model] for model in np.flatnonzero(counts == 0)]
            for cause, counts in counts_by_cause.items()
        }
        causes = [f"{format_truncated_list(names)} {cause}" for cause, names in models_by_cause.items() if names]
        return format_alternatives(causes or ["some models never lost to the rest"], "and")

    @cached_property
    def report(self) -> dict[str, Any]:
        """The ranking as a JSON-serializable dict."""
        settings, votes = self.ratings.settings, self.ratings.votes
        report = {
            "format": FORMAT,
            "method": settings.method,
            "settings": {name: value for name, value in asdict(settings).items() if name != "method"},
            "votes": int(votes.count.sum()),
            "ties": int(votes.count @ (votes.score == 0.5)),
            "prompts": votes.cluster_count or None,
            "judges": self.ratings.match_log.judges.names,
            "prior": PRIOR_STD_POINTS if self.ratings.fit.prior_precision.any() else None,
            "models": self.table,
            "groups": self.groups,
            "effects": self.effects,
            "by": self.by,
            "segments": {
                name: {"models": ranking.table, "notes": ranking.notes} for name, ranking in self.segments.items()
            },
            "notes": self.notes,
        }
        return dict(round_report_floats(report))

    def _get_model_index(self, model: str) -> int:
        if model not in self.ratings.votes.models:
            raise make_unknown_name_error("model", model, self.ratings.votes.models)
        return self.ratings.votes.models.index(model)


def _to_name_list(names: object) -> list[str]:
    return list(map(str, names if isinstance(names, Iterable) and not isinstance(names, str) else [names]))


@show_progress("Ranking")
def rank(
    matches: Source,
    method: RatingMethod = "bradley_terry",
    *,
    by: str | None = None,
    control: Sequence[str] | str = (),
    cases: Source | None = None,
    columns: ColumnMapping = None,
    judge: str | None = None,
    pool: bool = False,
    counts: bool = False,
    k: float = 4.0,
    level: float = 0.95,
    bootstrap: int = 0,
    seed: int = 0,
) -> Ranking:
    """Rate models from pairwise votes, with confidence intervals clustered by prompt.

    Parameters
    ----------
    matches : path, DataFrame or list of dict
        One row per vote: ``model_a``, ``model_b`` and ``winner`` (a side, a model's name or ``"tie"``), with optional
        ``prompt_id``, ``weight``, ``time``, ``shown_first``, ``length_a`` and ``length_b``. Or the file that `et.vote`
        writes.
    method : {"bradley_terry", "elo", "skill"}, default "bradley_terry"
        The rating method. The last two are online methods, which depend on the order of the votes.
    by : str, optional
        The column whose values are ranked separately in ``segments``. By default ``capability``, if it varies.
    control : {"length", "position"} or a list of them, optional
        Biases to estimate and remove from the ratings. Requires ``"bradley_terry"``.
    cases : path, DataFrame or list of dict, optional
        Cases whose columns are joined to `matches` on ``prompt_id``.
    columns : dict of str to str, optional
        Maps column names in `matches` to the standard names.
    judge : str, optional
        The judge version to use, if `matches` contains several.
    pool : bool, default False
        Whether to pool the votes of several judge versions.
    counts : bool, default False
        Whether ``weight`` is the number of votes in a row. Otherwise it is the relative importance of one vote.
    k : float, default 4
        The Elo update step, in rating points.
    level : float, default 0.95
        The confidence level.
    bootstrap : int, default 0
        Number of Bayesian bootstrap rounds, at least 100. With 0, intervals come from a jackknife over prompts.
    seed : int, default 0
        Random seed of the bootstrap and of the cross-validation folds.

    Returns
    -------
    Ranking

    Raises
    ------
    InputError
        If a row or a parameter is invalid, or `matches` mixes judge versions without `judge` or `pool`.

    Examples
    --------
    >>> votes = [{"model_a": "A", "model_b": "B", "winner": winner} for winner in "A" * 75 + "B" * 25]
    >>> ranking = et.rank(votes)
    >>> ranking.table["rating"].round().to_list()
    [1095.0, 905.0]
    >>> round(ranking.win_probability("A", "B"), 2)
    0.75
    """
    controls = sorted(set(_to_name_list(control or ())))
    if not isinstance(by, str | None):
        raise InputError(f"rank: by must be one column name, got {by!r}")
    settings = RatingSettings(method, controls, k, level, bootstrap, seed, counts)
    log = filter_by_judge(read_match_log(matches, columns, cases, counts), judge, pool)
    if by is None and log.has_column("capability") and len(log.get_encoded_column("capability").names) > 1:
        by = "capability"
    ranking = Ranking(Ratings(log, settings), by and log.get_source_column_name(by))
    ranking.table  # noqa: B018 - invalid input must raise here, not when a notebook renders the result
    return ranking
