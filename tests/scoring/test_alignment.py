"""Requested samples without an output count as missing."""

import pytest

import evaltools as et
from tests.makers import make_cases, make_outputs


def make_sampled_outputs(n, get_output):
    return [
        {"id": f"c{i}", "sample": s, "output": get_output(i, s)} for i in range(n) for s in range(3) if get_output(i, s)
    ]


def test_lost_samples_count_as_missing():
    outputs = make_sampled_outputs(4, lambda i, s: None if (i, s) in ((1, 1), (2, 2)) or i == 3 else "yes")
    scored = et.score(make_cases(4), outputs)
    assert scored.tally.select("passes", "samples").rows() == [(3, 3), (2, 3), (2, 2), (0, 2)]
    assert "from 2 to 3 samples" in repr(scored)
    assert et.score(make_cases(4), outputs, samples=3).report["micro"]["rate"] == pytest.approx(7 / 12)


def test_declared_sample_count_is_saved(tmp_path):
    scored = et.score(make_cases(2), make_outputs([True, True]), samples=2)
    assert et.load(scored.save(tmp_path)).report == et.score(tmp_path).report == scored.report
