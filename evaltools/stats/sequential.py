"""The statistical rule for stopping early: when a verdict is settled, and when a system of a sweep has lost."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evaltools.stats.e_values import BET_FRACTIONS, compute_anytime_lower_bound, compute_log_e_value
from evaltools.stats.gate import PairedChanges, Verdict, is_large_drop
from evaltools.stats.hypothesis_tests import compute_sign_flip_p_lower
from evaltools.stats.validation import FloatArray, IndexArray

# A run that does not stop early ends in the fixed-sample gate, so these rates add to that gate's.
EARLY_FAIL_ALPHA = 0.005
"""For the overall test, and again for all slices together."""
EARLY_PASS_ALPHA = 0.01
ELIMINATION_ALPHA = 0.05
SLICE_MARGIN = 0.1
"""An early pass excludes a drop this large in every slice that is not complete, at `_SLICE_PASS_ALPHA`."""
_SLICE_PASS_ALPHA = 0.05
_FIXED_SAMPLE_ALPHA = 0.025
# The best fraction against a 10-point drop is about 0.75 for no change at 8% churn, and 0.45 for +10 at 35% churn.
_SLICE_BET_FRACTIONS = np.array([0.3, 0.5, 0.7, 0.9])


@dataclass(frozen=True, eq=False)
class ObservedChanges:
    """The observed pairs of the suite or of one slice."""

    pairs: PairedChanges
    """Its `clusters` are the plan's ranks."""
    bounded: FloatArray
    """The changes that can support a pass; NaN where the baseline has no answer."""
    prefix_end: float
    """The rank of the first cluster that is not observed; infinite if there is none."""
    max_cluster_size: int

    def sum_prefix(self, changes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the total change and the case count of each cluster before `prefix_end`."""
        ranks = np.asarray(self.pairs.clusters)
        is_used = (ranks < self.prefix_end) & ~np.isnan(changes)
        totals, sizes = np.bincount(ranks[is_used], changes[is_used]), np.bincount(ranks[is_used])
        return totals[sizes > 0].astype(np.float64), sizes[sizes > 0].astype(np.float64)

    @cached_property
    def tested_totals(self) -> list[FloatArray]:
        # Changes that cancel within a cluster must give exactly 0, since a sign test counts any other value.
        return [self.sum_prefix(changes)[0].round(12) for changes in self.pairs.tested]

    def compute_regression_p_value(self) -> float:
        """Return the p-value for a drop, valid at any stopping time."""
        log_e_value = max(compute_log_e_value(-totals / self.max_cluster_size) for totals in self.tested_totals)
        return math.exp(-max(log_e_value, 0.0))

    def compute_z_score(self) -> float:
        """Return the change in standard errors, which orders the open slices."""
        return min(float(totals.sum() / math.sqrt(1 + totals @ totals)) for totals in self.tested_totals)

    def excludes_drop(self, margin: float, alpha: float, bet_fractions: FloatArray = BET_FRACTIONS) -> bool:
        totals, sizes = self.sum_prefix(self.bounded)
        values = (totals + margin * sizes) / (self.max_cluster_size * (1 - margin))
        return compute_log_e_value(values, bet_fractions) >= -math.log(alpha)

    def compute_lower_bound(self) -> float:
        return compute_anytime_lower_bound(*self.sum_prefix(self.bounded), -1, self.max_cluster_size, EARLY_PASS_ALPHA)


def find_clear_losers(
    passes: Mapping[str, FloatArray], ranks: IndexArray, system_count: int, max_cluster_size: int
) -> list[str]:
    """Return the systems that another system beats, given each one's pass rates on the same random clusters.

    The best of `system_count` systems is ever returned with probability at most `ELIMINATION_ALPHA`.
    """
    codes = np.unique(ranks, return_inverse=True)[1]
    threshold = math.log((system_count - 1) / ELIMINATION_ALPHA)
    return [
        name
        for name, rates in passes.items()
        if any(
            compute_log_e_value(np.bincount(codes, other - rates) / max_cluster_size) >= threshold
            for other in passes.values()
        )
    ]


@dataclass(frozen=True)
class SequentialResult:
    """The state of the tests after a round. `inconclusive` means that more cases are needed."""

    verdict: Verdict
    p_overall: float
    overall_regressed: bool
    excludes_overall_drop: bool
    regressed_slices: dict[Hashable, float]
    """The Bonferroni-adjusted p-value of each slice with a significant regression."""
    open_slices: list[Hashable]
    """The slices that neither regress nor exclude a drop, the most significant drop first."""

    @property
    def target_slices(self) -> list[Hashable]:
        """The slices that the next round should favor: the open ones, once the overall test is settled."""
        return self.open_slices if self.excludes_overall_drop else []


def apply_sequential_rule(
    overall: ObservedChanges, slices: Mapping[Hashable, ObservedChanges], margin: float
) -> SequentialResult:
    """Fail on a significant regression; pass once the suite and every slice exclude a drop.

    A pass needs every test to reject, so those tests need no correction for their number (intersection-union).
    """
    p_overall, regressed, open_slices = overall.compute_regression_p_value(), {}, []
    for name, observed in slices.items():
        is_complete = observed.prefix_end == math.inf
        # A complete slice gets the fixed-sample test, which the gate on the finished run would repeat.
        p_value = (observed.pairs.p_value if is_complete else observed.compute_regression_p_value()) * len(slices)
        if p_value <= (_FIXED_SAMPLE_ALPHA if is_complete else EARLY_FAIL_ALPHA):
            regressed[name] = p_value
        elif is_large_drop(observed.pairs.before, observed.pairs.changes) or not (
            is_complete
            or (
                observed.excludes_drop(max(SLICE_MARGIN, margin), _SLICE_PASS_ALPHA, _SLICE_BET_FRACTIONS)
                and observed.pairs.p_value * len(slices) > _FIXED_SAMPLE_ALPHA
            )
        ):
            open_slices.append(name)
    open_slices.sort(key=lambda name: slices[name].compute_z_score())
    # A drop that the fixed-sample gate would call significant must not pass for being inside the margin.
    excludes_drop = (
        overall.excludes_drop(margin, EARLY_PASS_ALPHA)
        and min(map(compute_sign_flip_p_lower, overall.tested_totals)) > _FIXED_SAMPLE_ALPHA
    )
    overall_regressed = p_overall <= EARLY_FAIL_ALPHA
    verdict: Verdict = "pass" if excludes_drop and not open_slices else "inconclusive"
    verdict = "fail" if overall_regressed or regressed else verdict
    return SequentialResult(verdict, p_overall, overall_regressed, excludes_drop, regressed, open_slices)
