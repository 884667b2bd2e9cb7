import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

import evaltools as et
from evaltools.stats.hypothesis_tests import compute_fisher_p_greater

CASE_COUNT = 3_000
RNG = np.random.default_rng(0)
COLUMNS = {name: RNG.integers(size, size=CASE_COUNT) for name, size in (("a", 3), ("b", 4), ("c", 8))}
A, B, C = COLUMNS.values()


def score_failures(failed, **extra):
    columns = {name: pl.Series(values) for name, values in (COLUMNS | extra).items()}
    return et.score(pl.DataFrame({**columns, "must_contain": "yes", "output": np.where(failed, "no", "yes")}))


def sample_failures(probability, seed=1):
    return np.random.default_rng(seed).random(CASE_COUNT) < probability


@given(st.integers(0, 3000), st.integers(0, 3000), st.floats(0, 1), st.floats(0, 1))
def test_p_value_matches_fisher_exact_test(size, other_size, rate, other_rate):
    hits, other_hits = round(size * rate), round(other_size * other_rate)
    expected = hypergeom.sf(hits - 1, size + other_size, hits + other_hits, size) if size + other_size else 1
    assert compute_fisher_p_greater(hits, size, other_hits, other_size) == pytest.approx(expected, rel=1e-7, abs=1e-300)


def test_planted_pair_is_reported_once_with_overlaps_merged():
    planted = (B == 1) & (C == 2)
    discovery = et.discover(score_failures(sample_failures(np.where(planted, 0.9, 0.15))))
    row = discovery.table.row(0, named=True)
    assert (discovery.table.height, row["slice"], row["n"]) == (1, "b = 1 & c = 2", planted.sum())
    assert "c = 2" in row["merged"]
    assert discovery.members[row["slice"]] == [str(i + 1) for i in np.flatnonzero(planted)]
    assert "b = 1 &amp; c = 2" in discovery._repr_html_()


def test_independent_causes_are_separate_slices():
    probability = np.where(A == 0, 0.4, np.where((B == 3) & (C == 7), 0.9, 0.1))
    assert et.discover(score_failures(sample_failures(probability))).table["slice"].to_list() == [
        "a = 0",
        "b = 3 & c = 7",
    ]


def test_noise_and_correlated_clusters_yield_no_slice():
    assert "None stands out" in repr(et.discover(score_failures(sample_failures(0.15))))
    cluster = np.arange(CASE_COUNT) // 30
    failed, source = sample_failures(0.15)[cluster], cluster % 20
    assert et.discover(score_failures(failed, source=source % 10)).table.height > 0
    assert et.discover(score_failures(failed, source=source % 10, cluster=cluster)).table.is_empty()


@pytest.mark.parametrize(
    ("column", "planted_value", "other_value", "expected_slice"),
    [
        ("tags", ["x", "y"], ["y"], "tags = x"),
        ("input", "x" * 100, "x", "input length = 100"),
        # The two inputs have the same length, so only their language distinguishes them.
        (
            "input",
            "Wie ändere ich die Größe von {:02}?",
            "How do I change the size of {:02} ?",
            "input language = German",
        ),
    ],
    ids=["tags", "length", "language"],
)
def test_tags_lengths_and_languages_are_searched(column, planted_value, other_value, expected_slice):
    values = [planted_value if a == 0 else other_value for a in A]
    if column == "input":
        values = [text.format(index % 20) for index, text in enumerate(values)]
    failed = sample_failures(np.where(A == 0, 0.5, 0.1))
    discovery = et.discover(score_failures(failed, a=[0] * CASE_COUNT, **{column: values}))
    assert discovery.members == {expected_slice: [str(index + 1) for index in np.flatnonzero(A == 0)]}


def test_comparison_reports_regression_but_not_churn():
    before = sample_failures(0.3)
    churned = np.where(A == 0, sample_failures(0.3, 2), before)
    assert et.discover(et.compare(score_failures(before), score_failures(churned))).table.is_empty()
    discovery = et.discover(
        et.compare(score_failures(before), score_failures(churned | ((C == 5) & sample_failures(0.6, 3))))
    )
    assert discovery.table["slice"].to_list() == ["c = 5"]
    assert discovery.table["delta"][0] < -0.3 < discovery.table["elsewhere"][0]


def test_quartiles_with_nearly_equal_bounds_stay_distinct():
    indices = np.arange(CASE_COUNT)
    discovery = et.discover(score_failures(indices < CASE_COUNT // 4, v=0.99 + indices / 1e10), by="v")
    assert discovery.table.select("n", "rate").rows() == [(CASE_COUNT // 4, 0.0)]
