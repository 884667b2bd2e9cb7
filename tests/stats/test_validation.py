"""What holds for every function: bad input is named, and any good input gives plain, ordered numbers."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaltools import stats
from evaltools.errors import InputError

RATE = st.sampled_from([0, 0, 1, 1, 1, 1 / 3, 0.5, 0.9])
CASES = st.lists(st.tuples(RATE, RATE, st.integers(0, 2), st.integers(0, 6)), min_size=1, max_size=40)


def compute_all_estimates(before, after, slices, clusters):
    ones = np.ones(len(before))
    return [
        stats.rate_interval(before, clusters),
        stats.macro_interval(before, slices, clusters),
        stats.mean_interval(before, clusters),
        stats.paired_rates(before, after, clusters),
        stats.paired_means(before, after, clusters),
        stats.paired_quantile(before, after, 0.5, clusters),
        stats.paired_pooled(np.c_[before, ones], np.c_[after, ones], lambda c: c[0] / c[1], clusters),
    ]


@settings(max_examples=150)
@given(CASES, st.booleans())
@pytest.mark.filterwarnings("error")
def test_results_are_plain_finite_and_ordered(cases, clustered):
    before, after, slices, clusters = np.array(cases).T
    clusters = clusters if clustered else None
    for result in compute_all_estimates(before, after, slices, clusters):
        value, low, high, *p_value = astuple(result)
        assert all(type(x) is float and np.isfinite(x) for x in astuple(result) if x is not None)
        assert low is high is None or low <= value <= high
        assert all(0 < p <= 1 for p in p_value)
    result = stats.rule(before, after, slices=slices, clusters=clusters)
    assert -1 <= result.bound <= np.mean(after - before) + 1e-12
    assert {type(x) for x in astuple(result)} <= {str, float, bool, dict, tuple, int, type(None)}


@given(CASES)
def test_singleton_clusters_are_no_clusters(cases):
    before, after, slices, _ = np.array(cases).T
    names = [f"case {-i}" for i in range(len(cases))]
    assert compute_all_estimates(before, after, slices, names) == compute_all_estimates(before, after, slices, None)
    assert stats.rule(before, after, clusters=names) == stats.rule(before, after)


@given(CASES)
def test_exchanging_the_runs_mirrors_the_result(cases):
    before, after, slices, clusters = np.array(cases).T
    both = (
        compute_all_estimates(before, after, slices, clusters)[3:],
        compute_all_estimates(after, before, slices, clusters)[3:],
    )
    for forward, backward in zip(*both, strict=True):
        mirrored = [None if x is None else -x for x in (backward.delta, backward.high, backward.low)]
        assert astuple(forward) == pytest.approx((*mirrored, backward.p_value), abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.wilson(5, 4), "5 passed of 4"),
        (lambda: stats.wilson(1, 4, level=95), "level must be in .* got 95"),
        (lambda: stats.rate_interval([1, 2]), r"rates\[1\] is 2"),
        (lambda: stats.rate_interval(["yes"]), "must contain numbers"),
        (lambda: stats.rate_interval([[1, 0]]), "one number per case"),
        (lambda: stats.mean_interval([1, None]), r"values\[1\] is nan"),
        (lambda: stats.rate_interval([1, 0], [1]), "one label per case"),
        (lambda: stats.rate_interval([1, 0], ["a", None]), "missing or mixed"),
        (lambda: stats.macro_interval([1, 0], [1, np.nan]), r"slices\[1\] is nan"),
        (lambda: stats.paired_rates([1], [1, 0]), "the same cases"),
        (lambda: stats.paired_quantile([1], [1], 95), "q must be"),
        (lambda: stats.paired_pooled([[1]], [[1]], lambda _: np.nan), "the formula gives nan"),
        (lambda: stats.rule([], []), "no pairs"),
        (lambda: stats.rule([1], [1], margin=2), "margin must be"),
        (lambda: stats.rule([1], [1], alpha=5), "alpha must be"),
        (lambda: stats.rule([1], [1], unscored=-1), "unscored must be"),
        (lambda: stats.rule([1], [1], samples=([1], [0])), "at least 1"),
        (lambda: stats.adjust_p_values_holm([1.5]), r"p_values\[0\]"),
        (lambda: stats.cases_needed(5), "drop must be"),
        (lambda: stats.cases_needed(1e-9), "trillion"),
        (lambda: stats.detectable_drop(10, churn=4), "churn must be"),
        (lambda: stats.detectable_drop(10, design_effect=0), "design_effect must be"),
        (lambda: stats.flip_p_values([1, 4], 3, 0, 3), "case 1 has more passes"),
        (lambda: stats.flip_p_values([0.5], 3, 0, 3), "non-negative integers"),
        (lambda: stats.flip_p_values([1, 1], 3, [0, 0, 0], 3), "lengths"),
    ],
)
def test_invalid_input_error_names_the_parameter(call, message):
    with pytest.raises(InputError, match=message):
        call()
