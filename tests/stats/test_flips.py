import itertools

import numpy as np
import pytest
from scipy.stats import fisher_exact

from evaltools.stats import flip_p_values


def test_agrees_with_scipy():
    sides = [(passed, n) for n in (0, 1, 3, 5) for passed in range(n + 1)] + [(70, 100), (52, 100)]
    tables = np.array([(*before, *after) for before, after in itertools.product(sides, sides)])
    oracle = [fisher_exact([[a, n - a], [b, m - b]]).pvalue for a, n, b, m in tables]
    assert flip_p_values(*tables.T) == pytest.approx(oracle)


def test_flip_p_values_broadcasts_scalars():
    assert flip_p_values([5, 3, 5], 5, [0, 2, 0], 5) == pytest.approx([2 / 252, 1, 2 / 252])
    assert flip_p_values([], [], [], []).shape == (0,)


def test_one_sided_fisher_test_matches_scipy():
    from scipy.stats import hypergeom

    from evaltools.stats.hypothesis_tests import compute_fisher_p_greater

    rng = np.random.default_rng(0)
    for max_size in [2, 5, 50, 5_000] * 50:
        size, other_size = rng.integers(1, max_size + 1, 2).tolist()
        count, other_count = rng.binomial([size, other_size], rng.choice([0, 0.3, 0.35, 1], 2)).tolist()
        expected = hypergeom.sf(count - 1, size + other_size, count + other_count, size)
        assert compute_fisher_p_greater(count, size, other_count, other_size) == pytest.approx(expected, 1e-8, 1e-290)
