import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats
from statsmodels.stats.proportion import proportion_confint

from evaltools.stats import Estimate, macro_interval, mean_interval, rate_interval, wilson

SIZES = [180, 70, 120, 30, 50, 50]
PASSED = [171, 56, 108, 18, 47, 35]
SHARES = np.concatenate([np.arange(n) < passed for n, passed in zip(SIZES, PASSED, strict=True)])
SLICES = np.repeat(np.arange(6), SIZES)


def test_known_answers():
    assert astuple(rate_interval(SHARES)) == pytest.approx((0.870, 0.8377, 0.8967), abs=5e-5)
    assert astuple(wilson(18, 30)) == pytest.approx((0.60, 0.4232, 0.7541), abs=5e-5)
    assert macro_interval(SHARES, SLICES).value == pytest.approx(0.815)


@given(st.integers(1, 5000), st.floats(0, 1), st.sampled_from([0.8, 0.95, 0.999]))
def test_wilson_agrees_with_statsmodels(n, rate, level):
    passed = round(n * rate)
    result = wilson(passed, n, level)
    assert (result.low, result.high) == pytest.approx(proportion_confint(passed, n, 1 - level, "wilson"))
    assert rate_interval(np.arange(n) < passed, level=level) == result


def test_limits_are_exact_at_the_ends():
    assert {wilson(0, n).low for n in range(1, 300)} == {0.0}
    assert {wilson(n, n).high for n in range(1, 300)} == {1.0}


def test_no_cases_give_no_estimate():
    result = [wilson(0, 0), rate_interval([], []), macro_interval([], [], []), mean_interval([])]
    assert set(result) == {Estimate(None, None, None)}


def test_single_cluster_or_value_gives_uninformative_interval():
    assert rate_interval([1] * 50, [7] * 50) == Estimate(1.0, 0.0, 1.0)
    assert mean_interval([1, 2], ["a", "a"]) == Estimate(1.5, None, None)
    assert mean_interval([3]) == Estimate(3.0, None, None)


@pytest.mark.parametrize("passing", [0, 240, 300])
def test_copies_within_a_cluster_add_nothing(passing):
    result = rate_interval(np.arange(300) < passing, np.arange(300) // 10)
    t = scipy_stats.t.isf(0.025, 29)
    oracle = proportion_confint(passing // 10, 30, 2 * scipy_stats.norm.sf(t), "wilson")
    assert (result.low, result.high) == pytest.approx(oracle, abs=0.003)


def test_clusters_never_narrow_a_rate():
    balanced = np.arange(400) % 2
    alone, clustered = rate_interval(balanced), rate_interval(balanced, np.arange(400) // 2)
    assert clustered.low <= alone.low and clustered.high >= alone.high


def test_repeats_approach_the_interval_over_cases():
    rates = np.random.default_rng(0).binomial(10, 0.7, 2000) / 10
    result = rate_interval(rates)
    assert (result.low, result.high) == pytest.approx(scipy_stats.ttest_1samp(rates, 0).confidence_interval(), abs=3e-4)


def test_constant_rates_have_nonzero_interval_width():
    result = rate_interval([0.8] * 10)
    assert result.low < 0.7 and result.high > 0.85


def test_macro_of_one_slice_is_the_rate():
    clusters = np.arange(500) // 4
    assert macro_interval(SHARES, np.zeros(500), clusters) == rate_interval(SHARES, clusters)
    assert macro_interval(SHARES, None) == rate_interval(SHARES)


def test_macro_agrees_with_the_stratified_normal_interval_when_large():
    rates = np.array(PASSED) / SIZES
    reach = 1.96 * np.sqrt(np.sum(rates * (1 - rates) / (100 * np.array(SIZES)))) / 6
    result = macro_interval(np.tile(SHARES, 100), np.tile(SLICES, 100))
    assert reach <= (result.high - result.low) / 2 <= 1.1 * reach


def test_macro_interval_includes_uncertainty_of_small_perfect_slice():
    slices = np.repeat(np.arange(6), [1000] * 5 + [5])
    result = macro_interval(np.ones(len(slices)), slices)
    assert result.high == 1 and result.low == pytest.approx((5 + wilson(5, 5).low) / 6)


@pytest.mark.parametrize("n", [2, 30, 200, 201, 5000])
def test_mean_agrees_with_scipy(n):
    values = np.random.default_rng(n).normal(size=n)
    result = mean_interval(values)
    oracle = scipy_stats.ttest_1samp(values, 0).confidence_interval()
    assert (result.low, result.high) == pytest.approx(oracle, abs=1e-9)


def test_clustered_mean_agrees_with_statsmodels():
    rng, clusters = np.random.default_rng(0), np.arange(120) // 6
    values = rng.normal(size=20)[clusters] + rng.normal(size=120)
    fit = sm.OLS(values, np.ones(120)).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    result = mean_interval(values, clusters)
    assert (result.low, result.high) == pytest.approx(fit.conf_int()[0])


def test_clustered_mean_covers_with_a_few_large_clusters():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(10), [80, 40, 20, 10, 5, 5, 2, 2, 1, 1])
    result = [mean_interval(rng.normal(size=10)[clusters], clusters) for _ in range(1000)]
    assert np.mean([each.low <= 0 <= each.high for each in result]) >= 0.93


def test_independent_cases_need_no_scipy():
    script = (
        "import sys; from evaltools import stats as s; x = [0, 1, 1, 0.5] * 100;"
        "s.rate_interval(x); s.macro_interval(x, [0, 1] * 200); s.mean_interval(x);"
        "print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
