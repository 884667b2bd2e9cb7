import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.inter_rater import cohens_kappa

from benchmarks import judges as benchmark
from evaltools import InputError, stats


def test_corrected_rate_matches_ppi_python():
    import ppi_py as ppi

    generator = np.random.default_rng(0)
    for error in (0.02, 0.2, 0.5, 0.9):
        truth = generator.random(400) < 0.6
        judged = (truth ^ (generator.random(400) < error)) * 1.0
        expected = ppi.ppi_mean_pointestimate(truth[:60] * 1.0, judged[:60], judged[60:]).item()
        assert stats.corrected_rate(judged, [*truth[:60], *[None] * 340]).value == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.none() | st.booleans()), min_size=1, max_size=40))
def test_any_sample_gives_a_rate_inside_an_interval_with_width(rows):
    judged, labels = zip(*rows, strict=True)
    result = stats.corrected_rate(judged, labels)
    if all(label is None for label in labels):
        assert result.value is None
    else:
        assert 0 <= result.low <= result.value <= result.high <= 1 and result.high - result.low > 0.05


def test_corrected_rate_ignores_judge_when_fully_labeled():
    assert stats.corrected_rate([1, 1, 1, 1], [1, 0, 1, 0]) == stats.wilson(2, 4)
    before, after = [1, 1, 0, 1], [0, 1, 0, 0]
    assert stats.corrected_change([1] * 4, [1] * 4, before, after) == stats.paired_rates(before, after)


@pytest.mark.parametrize("n", [30, 150])
def test_coverage_holds_with_a_lenient_judge_and_for_a_change(n):
    assert benchmark.simulate_rate_coverage(benchmark.simulate_lenient_judge, 0.9, n, 600)["coverage"] >= 0.93
    assert min(benchmark.simulate_change_coverage(scene, n, 300) for scene in benchmark.SCENARIOS.values()) >= 0.92


def test_clusters_widen_the_interval_and_certain_pairs_narrow_it():
    judged = np.repeat([1, 0, 1, 1, 0, 1, 1, 1, 0, 1], 20)
    labels = np.where(np.arange(200) % 4 == 0, judged, np.nan)
    plain, clustered = (stats.corrected_rate(judged, labels, clusters) for clusters in (None, np.arange(200) // 20))
    assert clustered.high - clustered.low > 2 * (plain.high - plain.low)
    loose, tight = (
        stats.corrected_change(judged, judged, labels, labels, certain=c) for c in (None, np.arange(200) > 99)
    )
    assert tight.high < loose.high and tight.p_value == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.corrected_rate([1, 0], [1]), "for 2 cases"),
        (lambda: stats.corrected_rate([1, None], [1, 0]), r"judged\[1\]"),
        (lambda: stats.corrected_rate([1, 0], [2, None]), r"labels\[0\]"),
        (lambda: stats.corrected_change([1, 0], [1, 0], [1, None], [1, 0]), "one side only"),
        (lambda: stats.agreement(["a"], ["a", "b"]), "same items"),
        (lambda: stats.agreement(["a", None], ["a", "b"]), "missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("ordered", [False, True])
def test_kappa_matches_statsmodels(ordered):
    generator = np.random.default_rng(1)
    first = generator.integers(0, 4, 600)
    second = np.clip(first + generator.integers(-1, 2, 600), 0, 3)
    result = stats.agreement(first, second, range(4), ordered=ordered)
    expected = cohens_kappa(np.array(result.matrix), wt="quadratic" if ordered else None)
    assert result.kappa.value == pytest.approx(expected.kappa)
    assert (result.kappa.low, result.kappa.high) == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.012)


def test_kappa_interval_on_perfect_and_constant_samples():
    assert stats.agreement([0, 1] * 5, [0, 1] * 5).kappa.low < 0.7
    assert stats.agreement([1] * 5, [1] * 5, [0, 1]).kappa.value is None


def test_a_weighted_rate_covers_when_a_small_slice_is_oversampled():
    generator, weights = np.random.default_rng(2), np.repeat([10.0, 1.0], [45, 50])
    probabilities = np.repeat([0.9, 0.4], [45, 50])
    result = [stats.estimate_weighted_rate(generator.random(95) < probabilities, weights) for _ in range(400)]
    assert np.mean([rate.low <= 0.85 <= rate.high for rate in result]) >= 0.93
