"""The array form of a match log, which the fits, diagnostics and scheduler operate on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaltools.stats.validation import FloatArray, IndexArray

POINTS_PER_LOGIT = 400 / math.log(10)
MEAN_RATING = 1000.0

BoolArray = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Votes:
    """Each row is a match of model `a` against model `b`, in which `a` scores 1, 0.5 or 0, or a sum of such matches."""

    models: tuple[str, ...]
    a: IndexArray
    b: IndexArray
    score: FloatArray
    weight: FloatArray
    """The total weight of the row's votes, normalized so that the mean vote has weight 1."""
    squared_weight: FloatArray
    """The sum of their squared weights, which determines the variance of that total."""
    count: FloatArray
    cluster: IndexArray | None
    """The prompt's code, consecutive from 0; None if the votes are independent."""
    features: FloatArray
    """One column per control, positive where it favors `a`."""

    def __len__(self) -> int:
        return len(self.a)

    @property
    def model_count(self) -> int:
        return len(self.models)

    @property
    def cluster_count(self) -> int:
        return 0 if self.cluster is None else int(self.cluster.max(initial=-1)) + 1

    def select_rows(self, rows: IndexArray | BoolArray) -> "Votes":
        """Return the selected `rows`, keeping `models`."""
        cluster = None if self.cluster is None else renumber_codes(self.cluster[rows])
        columns = (self.a, self.b, self.score, self.weight, self.squared_weight, self.count)
        a, b, score, weight, squared_weight, count = (column[rows] for column in columns)
        return Votes(self.models, a, b, score, weight, squared_weight, count, cluster, self.features[rows])  # type: ignore[arg-type]

    def reindex_models(self, models: tuple[str, ...]) -> "Votes":
        """Return the same votes coded against `models`, which must contain every model that has a vote."""
        code_by_name = {name: code for code, name in enumerate(models)}
        codes = np.array([code_by_name.get(name, -1) for name in self.models], dtype=np.intp)
        return replace(self, models=models, a=codes[self.a], b=codes[self.b])

    def drop_unplayed_models(self) -> "Votes":
        played_models = tuple(
            name for name, count in zip(self.models, self.sum_by_model(self.count), strict=True) if count
        )
        return self if played_models == self.models else self.reindex_models(played_models)

    def sum_by_model(self, values: FloatArray) -> FloatArray:
        return sum_by_code(self.a, values, self.model_count) + sum_by_code(self.b, values, self.model_count)

    def sum_by_pair(self, values: FloatArray) -> FloatArray:
        """Sum `values` into a matrix indexed by `[a, b]`."""
        return sum_by_code(self.a * self.model_count + self.b, values, self.model_count**2).reshape(
            self.model_count, self.model_count
        )

    def compute_head_to_head(self) -> tuple[FloatArray, FloatArray]:
        """Return the matrix of net wins, and the matrix of summed squares of per-cluster net wins."""
        size, outcome = self.model_count, np.sign(self.b - self.a) * (2 * self.score - 1)
        pair = np.minimum(self.a, self.b) * size + np.maximum(self.a, self.b)
        if self.cluster is None:
            net, squares = self.weight * outcome, self.squared_weight * outcome**2
        else:
            keys, cell_codes = np.unique(self.cluster * size**2 + pair, return_inverse=True)
            pair, net = keys % size**2, sum_by_code(cell_codes, self.weight * outcome)
            squares = net**2
        net, squares = (sum_by_code(pair, values, size**2).reshape(size, size) for values in (net, squares))
        return net - net.T, squares + squares.T

    def compute_lead_z_scores(self) -> FloatArray:
        """Return the z-score of each model's head-to-head lead over each other model."""
        net, squares = self.compute_head_to_head()
        return (net / np.sqrt(squares + 1e-12)).round(9)

    @cached_property
    def aggregation_key(self) -> IndexArray:
        """A code that is equal for votes with the same models and score."""
        return (self.a * self.model_count + self.b) * 3 + (2 * self.score).astype(np.intp)

    @cached_property
    def aggregated(self) -> "Votes":
        """The votes summed by `aggregation_key`, so that the cost of a fit is independent of the vote count."""
        if self.features.shape[1]:
            return replace(self, cluster=None)
        weight, squared_weight, count = (
            sum_by_code(self.aggregation_key, values) for values in (self.weight, self.squared_weight, self.count)
        )
        cells = np.flatnonzero(count)
        a, b = np.divmod(cells // 3, self.model_count)
        totals = weight[cells], squared_weight[cells], count[cells]
        return Votes(self.models, a, b, cells % 3 / 2, *totals, None, np.empty((len(cells), 0)))


def make_unweighted_votes(
    models: tuple[str, ...], a: IndexArray, b: IndexArray, score: FloatArray, cluster: IndexArray | None = None
) -> Votes:
    """Return one vote of weight 1 per row."""
    ones = np.ones(len(a))
    return Votes(models, a, b, score, ones, ones, ones, cluster, np.empty((len(a), 0)))


def sum_by_code(codes: IndexArray, values: NDArray[Any], size: int = 0) -> FloatArray:
    return np.bincount(codes, values, size).astype(np.float64, copy=False)


def renumber_codes(codes: IndexArray) -> IndexArray:
    """Return consecutive codes from 0, preserving order."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def compute_win_probability(logit_difference: FloatArray | float) -> FloatArray:
    """Return the expected score of the side that leads by `logit_difference`."""
    return np.asarray(1 / (1 + np.exp(-np.maximum(logit_difference, -700))))
