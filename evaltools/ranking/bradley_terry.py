"""The Bradley–Terry fit: logistic regression by Newton's method. A tie counts as half a win for each model."""

import math
from dataclasses import dataclass

import numpy as np

from evaltools.errors import InputError
from evaltools.ranking.votes import POINTS_PER_LOGIT, BoolArray, Votes, compute_win_probability, sum_by_code
from evaltools.stats.validation import FloatArray, IndexArray

PRIOR_STD_POINTS = 400
"""The standard deviation of the normal prior on a rating."""
_PRIOR_PRECISION = (POINTS_PER_LOGIT / PRIOR_STD_POINTS) ** 2
_MAX_ITERATIONS = 1000
_SEPARATION_LOGIT = 25
"""A logit difference that only perfect separation by a control reaches."""


class ConfoundedControlError(InputError):
    """A control is collinear with the models' strengths."""


@dataclass(frozen=True, eq=False)
class BradleyTerryFit:
    coefficients: FloatArray
    """In logits: each model's strength, with mean 0 in its group, then each control's effect."""
    groups: IndexArray
    """Each model's connected component in the graph of matches; the largest is 0."""
    prior_precision: FloatArray
    """The prior precision of each coefficient; 0 where no prior is used."""

    @property
    def strengths(self) -> FloatArray:
        return self.coefficients[: len(self.groups)]

    @property
    def connected_mask(self) -> BoolArray:
        return np.asarray(self.groups[:, None] == self.groups)

    @property
    def group_mean_matrix(self) -> FloatArray:
        """The matrix that maps the coefficients to each model's group mean."""
        matrix = np.zeros((len(self.coefficients),) * 2)
        size = len(self.groups)
        matrix[:size, :size] = self.connected_mask / np.bincount(self.groups)[self.groups]
        return matrix


def fit_bradley_terry(votes: Votes, use_prior: bool = False) -> BradleyTerryFit:
    """Fit by maximum likelihood. Without `use_prior`, only a group with no finite estimate gets the prior."""
    votes = votes.aggregated
    groups, has_finite_estimate = _find_components(votes)
    control_count = votes.features.shape[1]
    prior_precision = np.r_[
        np.where(has_finite_estimate & (not use_prior), 0, _PRIOR_PRECISION), np.zeros(control_count)
    ]
    initial_fit = BradleyTerryFit(np.zeros(len(prior_precision)), groups, prior_precision)
    if control_count:
        _require_identifiable_controls(votes, initial_fit)
    coefficients = solve_newton(votes, votes.weight, initial_fit)
    if coefficients is None:
        initial_fit = BradleyTerryFit(initial_fit.coefficients, groups, np.full(len(prior_precision), _PRIOR_PRECISION))
        coefficients = solve_newton(votes, votes.weight, initial_fit)
    if coefficients is None:
        raise InputError("the ratings do not converge; check for weights that differ by many orders of magnitude")
    return BradleyTerryFit(coefficients, groups, initial_fit.prior_precision)


def solve_newton(
    votes: Votes, weight: FloatArray, initial_fit: BradleyTerryFit, tolerance: float = 1e-7
) -> FloatArray | None:
    """Return the coefficients that maximize the posterior under `weight`, or None if they diverge."""
    coefficients = initial_fit.coefficients.copy()
    # Votes identify only differences. Adding the group mean matrix keeps each group's mean fixed.
    regularizer = np.diag(initial_fit.prior_precision) + initial_fit.group_mean_matrix
    may_separate = votes.features.shape[1] > 0 and not initial_fit.prior_precision.all()
    logits = compute_logit_differences(votes, coefficients)
    for _ in range(_MAX_ITERATIONS):
        p = compute_win_probability(logits)
        gradient = (
            _multiply_design_transpose(votes, weight * (votes.score - p)) - initial_fit.prior_precision * coefficients
        )
        try:
            step = np.asarray(
                np.linalg.solve(compute_information_matrix(votes, weight * p * (1 - p)) + regularizer, gradient),
                np.float64,
            )
        except np.linalg.LinAlgError:
            return None
        logit_step = compute_logit_differences(votes, step)
        # This step size always decreases a logistic loss, so no line search is needed.
        max_logit_step = float(np.abs(logit_step).max(initial=0))
        step_size = 1 if max_logit_step <= 1 else math.log1p(max_logit_step) / max_logit_step
        coefficients += step_size * step
        logits += step_size * logit_step
        if may_separate and np.abs(logits).max() > _SEPARATION_LOGIT:
            return None
        if max_logit_step < tolerance:
            return coefficients
    return None


def compute_logit_differences(votes: Votes, coefficients: FloatArray) -> FloatArray:
    """Return the logit of a win by `a` in each row."""
    logits = coefficients[votes.a] - coefficients[votes.b]
    return logits + votes.features @ coefficients[votes.model_count :] if votes.features.shape[1] else logits


def _multiply_design_transpose(votes: Votes, values: FloatArray) -> FloatArray:
    """Return X'v for v = `values`. A row of the design matrix X has +1 at `a`, -1 at `b`, then the features."""
    net = sum_by_code(votes.a, values, votes.model_count) - sum_by_code(votes.b, values, votes.model_count)
    return np.concatenate([net, values @ votes.features])


def compute_information_matrix(votes: Votes, values: FloatArray) -> FloatArray:
    """Return X' diag(`values`) X, for the design matrix X."""
    size = votes.model_count
    pair_sums = votes.sum_by_pair(values)
    matrix = np.empty((size + votes.features.shape[1],) * 2)
    matrix[:size, :size] = compute_laplacian(pair_sums + pair_sums.T)
    for column, feature in enumerate(votes.features.T, size):
        matrix[column] = matrix[:, column] = _multiply_design_transpose(votes, values * feature)
    return matrix


def compute_laplacian(adjacency: FloatArray) -> FloatArray:
    return np.asarray(np.diag(adjacency.sum(axis=1)) - adjacency)


def _find_components(votes: Votes) -> tuple[IndexArray, BoolArray]:
    """Return each model's group, and whether that group is strongly connected by wins, as a finite estimate needs."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    wins = csr_array(
        votes.sum_by_pair(votes.weight * votes.score) + votes.sum_by_pair(votes.weight * (1 - votes.score)).T
    )
    component_count, strong_labels = connected_components(wins, connection="strong")
    if component_count == 1:
        return np.zeros(votes.model_count, dtype=np.intp), np.ones(votes.model_count, dtype=bool)
    weak_labels = connected_components(wins, connection="weak")[1]
    sizes = np.bincount(weak_labels)
    size_rank = np.argsort(np.argsort(-sizes, kind="stable"))
    return size_rank[weak_labels], np.bincount(strong_labels)[strong_labels] == sizes[weak_labels]


def _require_identifiable_controls(votes: Votes, initial_fit: BradleyTerryFit) -> None:
    matrix = compute_information_matrix(votes, votes.weight / votes.weight.sum()) + initial_fit.group_mean_matrix
    if np.linalg.matrix_rank(matrix, tol=1e-11, hermitian=True) < len(matrix):
        raise ConfoundedControlError(
            "control (position or length) is confounded with the models' strengths, because it varies only with the "
            "model; show each pair in both orders on several prompts, or remove the control"
        )
