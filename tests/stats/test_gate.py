import numpy as np
import pytest
from scipy import stats as scipy_stats
from statsmodels.stats.multitest import multipletests

from evaltools.stats import adjust_p_values_holm, paired_rates, rule


def build_pairs(same, regressed=0, fixed=0):
    return np.repeat([1, 1, 0], [same, regressed, fixed]), np.repeat([1, 0, 1], [same, regressed, fixed])


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.01, 0.03, 0.005], [0.02, 0.9, 0.02, 0, 0.6, 1]])
def test_holm_agrees_with_statsmodels(p_values):
    assert adjust_p_values_holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_known_answer_fails():
    result = rule(*build_pairs(460, 28, 12))
    assert (result.verdict, result.overall_regressed, result.additional_clusters_needed) == ("fail", True, None)
    assert result.p_overall == pytest.approx(0.016589 / 2, abs=5e-7)


@pytest.mark.parametrize(("count", "size", "verdict"), [(500, 1, "pass"), (200, 5, "pass"), (100, 5, "inconclusive")])
def test_identical_runs(count, size, verdict):
    result = rule(*build_pairs(count * size), clusters=np.arange(count * size) // size)
    assert (result.verdict, result.cluster_count, result.is_clustered) == (verdict, count, size > 1)


@pytest.mark.parametrize(("count", "size"), [(1, 1), (50, 1), (1, 5), (100, 5)])
def test_additional_clusters_needed_is_exact_for_identical_runs(count, size):
    def result(cluster_count):
        return rule(*build_pairs(cluster_count * size), clusters=np.arange(cluster_count * size) // size)

    sufficient_count = count + result(count).additional_clusters_needed
    assert (result(sufficient_count - 1).verdict, result(sufficient_count).verdict) == ("inconclusive", "pass")


@pytest.mark.parametrize(("counts", "verdict"), [((94, 3, 3), "pass"), ((92, 6, 2), "fail")])
def test_additional_clusters_needed_gives_conclusive_verdict(counts, verdict):
    growth = 1 + rule(*build_pairs(*counts)).additional_clusters_needed / 100
    assert rule(*build_pairs(*np.multiply(counts, int(np.ceil(growth))))).verdict == verdict
    assert rule(*build_pairs(*np.multiply(counts, int(growth) - 1))).verdict == "inconclusive"


def test_a_slice_fails_though_the_total_is_flat():
    slices = np.repeat(["easy", "hard", "easy"], [470, 10, 10])
    result = rule(*build_pairs(470, 10, 10), slices=slices)
    assert (result.verdict, result.overall_regressed) == ("fail", False)
    assert result.regressed_slices == {"hard": pytest.approx(2 * 0.5**10)}


def test_slices_are_tested_over_their_own_part_of_each_cluster():
    rng = np.random.default_rng(0)
    slices, clusters = rng.integers(5, size=900), rng.integers(40, size=900)
    before, after = rng.binomial(3, [[0.8], [0.8]] - np.outer([0, 0.25], slices % 2)) / 3
    parts = [paired_rates(before[slices == s], after[slices == s], clusters[slices == s]) for s in range(5)]
    adjusted = adjust_p_values_holm([part.p_value / 2 if part.delta < -0.1 else 1 for part in parts])
    result = rule(before, after, slices=slices, clusters=clusters).regressed_slices
    assert result == pytest.approx({1: adjusted[1], 3: adjusted[3]})
    assert {type(label) for label in result} == {int}


def test_one_bad_cluster_is_not_significant():
    assert rule(*build_pairs(480, 20)).verdict == "fail"
    assert rule(*build_pairs(480, 20), clusters=np.arange(500) // 20).verdict == "inconclusive"


def test_unscored_pairs_move_only_the_bound():
    result = rule(*build_pairs(490), unscored=10)
    assert (result.verdict, result.p_overall, result.cluster_count) == ("inconclusive", 1, 490)
    assert result.bound == rule(*build_pairs(490, 10)).bound
    assert rule(*build_pairs(480), unscored=20).additional_clusters_needed is None
    nothing = rule([], [], slices=[], clusters=[], unscored=3)
    assert (nothing.verdict, nothing.bound, nothing.additional_clusters_needed) == ("inconclusive", -1, None)


def test_unscored_pairs_count_as_complete_clusters():
    clusters = np.arange(2000) // 5
    assert rule(*build_pairs(1980), clusters=clusters[:1980], unscored=20).bound == (
        rule(*build_pairs(1980, 20), clusters=clusters).bound
    )


def test_a_negative_margin_demands_a_gain():
    assert rule(*build_pairs(450, 0, 50), margin=-0.03).verdict == "pass"
    flat, small = rule(*build_pairs(500), margin=-0.03), rule(*build_pairs(480, 0, 20), margin=-0.03)
    assert (flat.verdict, flat.additional_clusters_needed) == ("inconclusive", None)
    assert small.verdict == "inconclusive" and small.additional_clusters_needed > 0


@pytest.mark.parametrize(("n", "churn"), [(180, 0), (545, 0), (300, 0.01), (500, 0.04)])
def test_exact_false_pass_rate(n, churn):
    probabilities = [1 - churn - 0.02, churn / 2 + 0.02, churn / 2]
    tables = [(n - regressed - fixed, regressed, fixed) for regressed in range(42) for fixed in range(26)]
    weights = scipy_stats.multinomial.pmf(tables, n, probabilities)
    likely = [(table, weight) for table, weight in zip(tables, weights, strict=True) if weight > 1e-6]
    assert 0.95 <= sum(weight for table, weight in likely if rule(*build_pairs(*table)).verdict != "pass") < 0.99


def test_gate_is_inconclusive_with_few_clusters():
    # If one cluster in fifty collapses, these fifty would miss it a third of the time.
    clusters = np.arange(5000) % 50
    assert rule(*build_pairs(4800, 100, 100), clusters=clusters).verdict == "inconclusive"


def test_gate_is_inconclusive_with_few_flaky_cases():
    before = np.tile([0.98, 1.0], 25)
    assert rule(before, before[::-1]).verdict == "inconclusive"


def test_more_samples_on_one_side_raise_no_false_alarms():
    rng, samples = np.random.default_rng(0), (np.full(30, 1), np.full(30, 10))
    runs = [(rng.binomial(1, 0.95, 30), rng.binomial(10, 0.95, 30) / 10) for _ in range(300)]
    assert np.mean([rule(*run, samples=samples).verdict == "fail" for run in runs]) <= 0.05
    assert np.mean([paired_rates(*run, samples=samples).p_value <= 0.05 for run in runs]) <= 0.05
    assert rule(np.ones(30), np.full(30, 0.3), samples=samples).verdict == "fail"


def test_equal_sample_counts_change_nothing():
    counts = np.random.default_rng(0).integers(1, 8, 200)
    before, after = np.random.default_rng(1).binomial(counts, [[0.8], [0.75]]) / counts
    assert rule(before, after, samples=(counts, counts)) == rule(before, after)
    assert rule([], [], samples=([], []), unscored=1).verdict == "inconclusive"
