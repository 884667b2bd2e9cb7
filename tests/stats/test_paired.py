from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy import stats as scipy_stats
from statsmodels.stats.contingency_tables import mcnemar

from evaltools.stats import PairedEstimate, design_effect, paired_means, paired_rates


def build_pairs(both_pass, regressed, fixed, both_fail=0):
    counts = [both_pass, regressed, fixed, both_fail]
    return np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts)


def test_known_answer():
    result = paired_rates(*build_pairs(420, 28, 12, 40))
    assert (result.delta, result.low, result.high) == pytest.approx((-0.032, -0.0586, -0.0076), abs=5e-5)
    assert result.p_value == pytest.approx(0.016589, abs=5e-7)


@given(st.integers(1, 500), st.integers(0, 400), st.integers(0, 400))
def test_p_value_is_exact_mcnemar(same, regressed, fixed):
    oracle = mcnemar([[same, regressed], [fixed, 0]], exact=True).pvalue
    assert paired_rates(*build_pairs(same, regressed, fixed)).p_value == pytest.approx(oracle, rel=1e-9, abs=0)


@given(st.integers(1, 300), st.integers(0, 40), st.integers(0, 40))
def test_limits_are_where_a_numerically_fitted_score_test_rejects(same, regressed, fixed):
    n = same + regressed + fixed
    result = paired_rates(*build_pairs(same, regressed, fixed))
    for limit, z in [(result.low, 1.96), (result.high, -1.96)]:
        chance = optimize.minimize_scalar(
            lambda r, d: -np.log([r, r + d, 1 - 2 * r - d]) @ [regressed, fixed, same],
            bounds=(max(0, -limit), (1 - limit) / 2),
            args=(limit,),
            options={"xatol": 1e-10},
        ).x
        error = np.sqrt((2 * chance + limit - limit**2) / n)
        assert (result.delta - limit) / error == pytest.approx(z, abs=1e-3)


def test_total_collapse_and_no_pairs():
    result = paired_rates([1] * 10, [0] * 10)
    assert (result.delta, result.low, result.p_value) == (-1, -1, 2 / 1024) and -1 < result.high < 0
    assert paired_rates([], []) == paired_means([], []) == PairedEstimate(None, None, None, None)


def test_single_cluster_gives_uninformative_interval():
    assert paired_rates([1] * 50, [0] * 50, [0] * 50) == PairedEstimate(-1.0, -1.0, 1.0, 1.0)
    assert paired_means([1, 2], [3, 4], [0, 0]) == PairedEstimate(2.0, None, None, 1.0)


def test_copies_within_a_cluster_add_nothing():
    before, after = build_pairs(170, 22, 8)
    copied = np.repeat(before, 5), np.repeat(after, 5), np.arange(1000) // 5
    assert astuple(paired_rates(*copied)) == pytest.approx(astuple(paired_rates(before, after)), abs=6e-4)
    assert design_effect(*copied) == pytest.approx(5, rel=0.01)


def test_design_effect():
    before, after = build_pairs(800, 120, 80)
    assert design_effect(before, after, None) == 1
    assert design_effect(before, before, np.arange(1000) // 4) == pytest.approx(4)
    assert 1 <= design_effect(before, after, np.random.default_rng(0).permutation(1000) // 4) < 1.3
    assert design_effect(*np.random.default_rng(0).binomial(10, 0.5, (2, 500)) / 10, None) < 0.4


def test_rounding_is_not_a_change():
    assert paired_means([0.3] * 30, [0.1 + 0.2] * 30) == PairedEstimate(0.0, 0.0, 0.0, 1.0)
    before, after = np.tile([0.0, 0.0, 0.3], 30), np.tile([0.1, 0.2, 0.0], 30)
    assert paired_rates(before, after, np.arange(90) // 3).p_value == 1


def test_means_agree_with_the_paired_t_test():
    rng = np.random.default_rng(1)
    before = rng.normal(size=400)
    after = before + rng.normal(-0.1, size=400)
    result, oracle = paired_means(before, after), scipy_stats.ttest_rel(after, before)
    assert (result.low, result.high) == pytest.approx(oracle.confidence_interval())
    assert result.p_value == pytest.approx(oracle.pvalue, rel=0.1)
