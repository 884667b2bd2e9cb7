"""`history` starts a segment at each measurement change."""

import pytest

import evaltools as et
from tests.comparison.test_reader_upgrade import save_as_reader_version_1, score_finish_reasons
from tests.makers import make_cases, make_scored


def test_history_segments_by_measurement_and_flags_scorer_spike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = make_cases(100, must_not_contain=lambda i: "oops")
    for name, failing_output in (("b", "no"), ("a", "yes oops")):
        et.score(cases, [{"id": f"c{i}", "output": failing_output if i < 20 else "yes"} for i in range(100)]).save(
            f"runs/{name}"
        )
    et.score("runs/a", scorers=["contains"]).save("runs/c")
    make_scored([True]).save("runs/d")
    history = et.history("runs")
    assert history.table.select("run", "rate", "segment", "changed").rows() == [
        ("b", 0.8, 1, None),
        ("a", 0.8, 1, None),
        ("c", 1.0, 2, "scorer version"),
        ("d", 1.0, 3, "dataset version and scorer version"),
    ]
    assert history.spikes.select("run", "scorer", "before", "after").rows() == [
        ("a", "not_contains", 0, pytest.approx(0.2))
    ]
    assert "<svg" in history._repr_html_()


def test_reader_version_change_is_not_a_spike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_as_reader_version_1(score_finish_reasons("finish_reason", "MAX_TOKENS", status=lambda i: "ok"))
    score_finish_reasons("finish_reason", "MAX_TOKENS").save("upgraded")
    history = et.history(".")
    assert history.table["passed"].diff().to_list() == [None, -12]
    assert history.spikes.is_empty()
