import numpy as np
import pytest
from scipy import stats as scipy_stats

from evaltools.stats import cases_needed, detectable_drop


def compute_exact_power(n, drop, churn, alpha=0.025):
    regressed, fixed = np.mgrid[: n + 1, : n + 1].reshape(2, -1)
    rejects = (regressed + fixed <= n) & (scipy_stats.binom.cdf(fixed, regressed + fixed, 0.5) <= alpha)
    tables = np.column_stack([regressed, fixed, n - regressed - fixed])[rejects]
    noise = min(churn, 1 - drop - 1e-9)
    return scipy_stats.multinomial.pmf(tables, n, [noise / 2 + drop, noise / 2, 1 - noise - drop]).sum()


@pytest.mark.parametrize(("n", "churn"), [(10, 0.04), (30, 0), (30, 0.2), (200, 0.04), (400, 0.5)])
@pytest.mark.parametrize(("power", "alpha"), [(0.8, 0.025), (0.9, 0.004)])
def test_detectable_drop_has_the_stated_power(n, churn, power, alpha):
    drop = detectable_drop(n, churn, power, alpha)
    assert compute_exact_power(n, drop, churn, alpha) == pytest.approx(power, abs=1e-4)


@pytest.mark.parametrize(("drop", "churn"), [(0.05, 0.04), (0.4, 0.04), (0.1, 0), (0.15, 0.3)])
def test_cases_needed_is_minimal(drop, churn):
    n = cases_needed(drop, churn)
    assert compute_exact_power(n - 1, drop, churn) < 0.8 <= compute_exact_power(n, drop, churn)


def test_large_suites_approach_the_normal_formula():
    drop, flip = 0.001, 0.101
    normal = (1.959964 * np.sqrt(flip) + 0.841621 * np.sqrt(flip - drop**2)) ** 2 / drop**2
    assert cases_needed(drop, churn=0.1) == pytest.approx(normal, rel=0.005)


def test_five_cases_cannot_show_a_collapse_and_six_can():
    assert [detectable_drop(n) is None for n in (0, 5, 6)] == [True, True, False]
    assert cases_needed(1.0) == 6


def test_design_effect_scales_the_cases():
    assert cases_needed(0.05, design_effect=3) == 3 * cases_needed(0.05)
    assert detectable_drop(600, design_effect=3) == detectable_drop(200)
    assert detectable_drop(100, design_effect=0.5) == detectable_drop(200)
