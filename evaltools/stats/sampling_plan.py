"""Which cases a run that may stop early requests in each round.

Clusters get one uniformly random order. The overall tests read that order, and each slice's tests read it restricted
to the slice, always up to the first cluster that is not observed. Each test is valid at every prefix length at once,
so the results so far may decide which prefix grows next.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evaltools.stats.validation import IndexArray

CaseMask = NDArray[np.bool_]

_MIN_ROUND_SIZE = 40
_ROUND_GROWTH = 0.08
_TARGETED_SHARE = 0.85
"""The largest part of a round that goes to open slices. The remainder narrows the intervals of the whole suite."""
_MIN_SLICE_STEP = 8
_SLICE_GROWTH = 0.5


@dataclass(frozen=True, eq=False)
class Population:
    """The cases of the suite or of one slice, in the uniformly random order of their clusters."""

    indices: IndexArray
    ranks: IndexArray
    max_cluster_size: int

    @classmethod
    def from_indices(cls, indices: IndexArray, case_ranks: IndexArray) -> Population:
        ordered = indices[np.argsort(case_ranks[indices], kind="stable")]
        return cls(ordered, case_ranks[ordered], int(np.bincount(case_ranks[indices]).max()))

    def find_prefix_end(self, is_observed: CaseMask) -> float:
        """Return the rank of the first cluster with a case that is not observed; infinite if there is none."""
        is_member_observed = is_observed[self.indices]
        return math.inf if is_member_observed.all() else float(self.ranks[is_member_observed.argmin()])

    def select_prefix(self, is_observed: CaseMask) -> IndexArray:
        """Return the indices of the cases before `find_prefix_end`, which are a uniformly random sample."""
        return self.indices[self.ranks < self.find_prefix_end(is_observed)]


@dataclass(frozen=True, eq=False)
class SamplingPlan:
    """The order of requests, which depends on the seed and the cases but never on a result."""

    ranks: IndexArray
    """The index of each case's cluster in the uniformly random order."""
    order: IndexArray
    """Case indices in the order of requests: `priority_count` cases, then every population's order interleaved."""
    priority_count: int
    suite: Population
    slices: dict[Hashable, Population]

    def select_round(self, is_observed: CaseMask, target_slices: Sequence[Hashable] = ()) -> CaseMask:
        """Return the cases of the next round: some of each of `target_slices` in turn, then the next of `order`.

        No round splits a cluster. It is empty only if every case is observed.
        """
        round_size = max(_MIN_ROUND_SIZE, int(_ROUND_GROWTH * is_observed.sum()))
        is_cluster_selected = np.zeros(len(self.ranks), dtype=bool)

        def select_cases(indices: IndexArray, count: int) -> int:
            """Select the clusters of the first `count` pending `indices`, and return the size of the round."""
            pending = indices[~is_observed[indices] & ~is_cluster_selected[self.ranks[indices]]]
            is_cluster_selected[self.ranks[pending[: max(count, 0)]]] = True
            return int((is_cluster_selected[self.ranks] & ~is_observed).sum())

        size = select_cases(self.order[: self.priority_count], self.priority_count)
        for indices in (self.slices[name].indices for name in target_slices):
            if (remaining_count := int(_TARGETED_SHARE * round_size) - size) <= 0:
                break
            step = max(_MIN_SLICE_STEP, int(_SLICE_GROWTH * is_observed[indices].sum()))
            size = select_cases(indices, min(step, remaining_count))
        select_cases(self.order, round_size - size)
        return is_cluster_selected[self.ranks] & ~is_observed

    def find_targeted_cases(self, is_observed: CaseMask) -> CaseMask:
        """Return the observed cases that `order` has not reached, which were requested because of earlier results."""
        is_targeted = is_observed.copy()
        is_targeted[self.order[np.logical_and.accumulate(is_observed[self.order])]] = False
        return is_targeted


def build_sampling_plan(
    clusters: IndexArray, slices: Mapping[Hashable, IndexArray], priority_cases: IndexArray, seed: int
) -> SamplingPlan:
    """Plan the requests for cases with cluster codes `clusters`. `priority_cases` are in the first round."""
    _, codes = np.unique(clusters, return_inverse=True)
    cluster_count = int(codes.max()) + 1
    ranks = np.random.default_rng(seed).permutation(cluster_count)[codes]
    # Each slice receives at least one request in `period`, so that a small one is sampled sooner.
    period, times = max(8.0, 1.3 * len(slices)), np.arange(cluster_count, dtype=np.float64)
    for indices in slices.values():
        slice_ranks = np.unique(ranks[indices])
        times[slice_ranks] = np.minimum(times[slice_ranks], period * np.arange(len(slice_ranks)))
    times[ranks[priority_cases]] = -1
    return SamplingPlan(
        ranks=ranks,
        order=np.lexsort((ranks, times[ranks])),
        priority_count=int((times[ranks] < 0).sum()),
        suite=Population.from_indices(np.arange(len(ranks)), ranks),
        slices={name: Population.from_indices(indices, ranks) for name, indices in slices.items()},
    )
