from dataclasses import astuple

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy import stats as scipy_stats

from evaltools.stats import PairedEstimate, paired_means, paired_pooled, paired_quantile


def compute_ratio(counts):
    return counts[0] / counts[1]


def compute_bleu(counts):
    return BLEU.compute_bleu(list(counts[2:6]), list(counts[6:]), counts[0], counts[1], "exp").score


def sample_bleu_counts(rng, lengths, skill):
    totals = lengths[:, None] - np.arange(4)
    return np.column_stack([lengths, lengths, rng.binomial(totals, skill ** np.arange(1, 5)), totals])


@pytest.mark.parametrize("clusters", [None, np.arange(60) // 3])
def test_a_pooled_mean_is_the_paired_mean(clusters):
    before, after = np.repeat(np.random.default_rng(0).random((2, 20)), 3, axis=1)
    ones = np.ones(60)
    result = paired_pooled(np.c_[before, ones], np.c_[after, ones], compute_ratio, clusters)
    assert astuple(result) == pytest.approx(astuple(paired_means(before, after, clusters)), rel=1e-3)


@pytest.mark.parametrize("n", [150, 1500])
def test_bleu_agrees_with_a_bootstrap(n):
    rng = np.random.default_rng(0)
    lengths = rng.integers(8, 40, n)
    before, after = sample_bleu_counts(rng, lengths, 0.7), sample_bleu_counts(rng, lengths, 0.67)

    def change(rows):
        return compute_bleu(after[rows].sum(axis=0)) - compute_bleu(before[rows].sum(axis=0))

    low, high = np.quantile([change(rng.integers(n, size=n)) for _ in range(1500)], [0.025, 0.975])
    result = paired_pooled(before, after, compute_bleu)
    assert result.delta == pytest.approx(change(np.arange(n)))
    assert (result.low, result.high) == pytest.approx((low, high), abs=0.08 * (high - low))
    assert result.p_value < 0.01
    assert paired_pooled(before, after, compute_bleu) == result
    assert paired_pooled(before, before, compute_bleu) == PairedEstimate(0.0, 0.0, 0.0, 1.0)


@pytest.mark.parametrize("q", [0.5, 0.95])
def test_quantile_agrees_with_a_bootstrap(q):
    rng = np.random.default_rng(0)
    before = rng.lognormal(0, 0.5, 4000)
    after = before * rng.lognormal(0.1, 0.3, 4000)

    def change(a, b, axis=None):
        return np.quantile(b, q, axis=axis) - np.quantile(a, q, axis=axis)

    oracle = scipy_stats.bootstrap(
        (before, after), change, paired=True, n_resamples=600, method="percentile", random_state=0
    ).confidence_interval
    result = paired_quantile(before, after, q)
    assert result.delta == pytest.approx(change(before, after))
    assert (result.low, result.high) == pytest.approx(oracle, abs=0.2 * (oracle.high - oracle.low))
    assert result.p_value < 0.001


def test_quantile_with_few_tail_cases_has_no_interval():
    values = np.arange(20.0)
    assert paired_quantile(values, values, 0.95) == PairedEstimate(0.0, None, None, 1.0)
    assert paired_quantile([], [], 0.5) == PairedEstimate(None, None, None, None)


def test_quantile_detects_change_between_constants():
    result = paired_quantile([1] * 200, [2] * 200, 0.95)
    assert (result.delta, result.low, result.high) == (1, 1, 1) and result.p_value < 1e-9


def test_quantile_counts_clusters():
    before, after = np.repeat(np.random.default_rng(0).lognormal(size=(2, 100)), 25, axis=1)
    alone = paired_quantile(before, after, 0.5)
    clustered = paired_quantile(before, after, 0.5, np.arange(2500) // 25)
    assert clustered.high - clustered.low > 3 * (alone.high - alone.low)
    assert clustered.p_value == paired_quantile(before[::25], after[::25], 0.5).p_value
