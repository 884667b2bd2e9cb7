import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from evaltools.stats.hypothesis_tests import compute_sign_flip_p_lower, compute_sign_flip_p_two_sided


def enumerate_sign_flips(differences):
    signs = np.array(list(itertools.product([-1, 1], repeat=len(differences))))
    return np.mean(signs @ np.abs(differences) <= differences.sum() + 1e-9)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=12), st.sampled_from([1, 3, 7, 1e9]))
def test_rates_match_full_enumeration(integers, samples):
    assert compute_sign_flip_p_lower(np.array(integers) / samples) == pytest.approx(
        enumerate_sign_flips(np.array(integers))
    )


@pytest.mark.parametrize("n", [2, 5, 12])
def test_continuous_values_match_scipy(n):
    values = np.random.default_rng(n).normal(-0.5, size=n)
    oracle = scipy_stats.permutation_test((values,), np.mean, permutation_type="samples")
    assert compute_sign_flip_p_two_sided(values) == pytest.approx(oracle.pvalue)


def test_single_precision_rates_preserve_ties():
    thirds = np.array([-1, -2, -3, 1, 2, -1, -3, -2]) / 3
    assert compute_sign_flip_p_lower(thirds.astype(np.float32).astype(float)) == pytest.approx(
        enumerate_sign_flips(thirds)
    )


@pytest.mark.parametrize("seed", range(3))
def test_skewed_values_beyond_enumeration_are_close(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 1.5, 60) * rng.choice([-1, 1], 60, p=[0.7, 0.3])
    sampled = np.mean(rng.choice([-1.0, 1.0], (100_000, 60)) @ values <= values.sum())
    assert compute_sign_flip_p_lower(values) == pytest.approx(sampled, abs=4 * np.sqrt(sampled / 100_000))


@pytest.mark.parametrize("n", [100, 5000])
def test_two_sizes_match_a_sum_of_binomials(n):
    gained = int(n / 2 - np.sqrt(n))
    values = np.repeat([1.0, -1.0, 2.0, -2.0], [gained, n - gained] * 2)
    twos = np.arange(n + 1)
    exact = scipy_stats.binom.pmf(twos, n, 0.5) @ scipy_stats.binom.cdf(3 * gained - 2 * twos, n, 0.5)
    assert compute_sign_flip_p_lower(values) == pytest.approx(exact, rel=2e-3)


def test_tiny_p_values_keep_their_precision():
    assert compute_sign_flip_p_lower(-np.tile([1.0, 2.0, 3.0], 40)) == pytest.approx(0.5**120, rel=1e-9, abs=0)
