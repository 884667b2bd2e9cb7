"""`power` against the sample size formula."""

import pytest

import evaltools as et
from tests.makers import make_scored


def test_detectable_drop_and_cases_needed_are_inverses():
    table = et.power(make_scored([True] * 500, capability=lambda i: "small" if i < 30 else "large")).table
    overall, large, small = table.to_dicts()
    assert overall["smallest_drop"] < large["smallest_drop"] < 0.06 < 0.25 < small["smallest_drop"]
    assert et.stats.cases_needed(overall["smallest_drop"]) == pytest.approx(500, abs=10)
    clustered = et.power(make_scored([True] * 500, cluster=lambda i: i // 5)).table
    assert clustered["smallest_drop"][0] > 2 * overall["smallest_drop"]
