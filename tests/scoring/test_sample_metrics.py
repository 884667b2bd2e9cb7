import numpy as np
import pytest

import evaltools as et
from tests.makers import make_cases, make_scored


def score_repeated(passes, samples=10, status="ok", cases=None, **columns):
    outputs = [
        {"id": f"c{i}", "sample": s, "output": "yes" if s < c or status != "ok" else "no"}
        | {"status": "ok" if s < c else status}
        for i, c in enumerate(passes)
        for s in range(samples)
    ]
    return et.score(make_cases(cases or len(passes), **columns), outputs)


@pytest.mark.parametrize("status", ["ok", "truncated", "error"])
def test_pass_at_k_averages_cases_and_counts_incomplete_outputs_as_failures(status):
    scored = score_repeated([3, 0, 10], status=status)
    metrics = scored.report["pass_at_k"]
    assert {k: entry["rate"] for k, entry in metrics.items()} == pytest.approx(
        {"1": 1.3 / 3, "2": (8 / 15 + 1) / 3, "5": (11 / 12 + 1) / 3, "10": 2 / 3}
    )
    assert metrics["1"] == pytest.approx({key: scored.report["micro"][key] for key in metrics["1"]})
    assert scored.pass_at_k(10) == et.stats.wilson(2, 3)
    assert "pass@5" in repr(scored)


def test_k_above_sample_count_raises_with_case_ids():
    with pytest.raises(et.InputError, match=r"fewer of c0, c1; use k up to 10"):
        score_repeated([3, 4]).pass_at_k(11)
    with pytest.raises(et.InputError, match="use k up to 1"):
        make_scored([True]).pass_at_k(2)
    assert make_scored([True, False]).report["pass_at_k"] is None


def test_case_without_output_fails_at_every_k():
    assert score_repeated([3], cases=2).report["pass_at_k"]["10"]["rate"] == 0.5


def test_clusters_widen_the_interval():
    passes = [0] * 10 + [3] * 10 + [0] * 10 + [9] * 10
    independent, clustered = (
        score_repeated(passes).pass_at_k(5),
        score_repeated(passes, cluster=lambda i: i // 10).pass_at_k(5),
    )
    assert clustered.low < independent.low < independent.value == clustered.value < independent.high < clustered.high


def test_interval_has_nominal_coverage():
    rng, true_value = np.random.default_rng(0), 1 - np.prod([(1 + i) / (1.5 + i) for i in range(5)])
    probabilities = np.array([et.stats.pass_at_k(10, c, 5) for c in range(11)])
    estimates = [et.stats.rate_interval(probabilities[rng.binomial(10, rng.beta(0.5, 1, 40))]) for _ in range(500)]
    assert np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates]) >= 0.93


def test_pass_at_k_change_is_detected_at_equal_pass_rate():
    comparison = et.compare(score_repeated([5] * 20), score_repeated([10, 0] * 10))
    metrics = comparison.report["pass_at_k"]
    assert (metrics["1"]["delta"], metrics["10"]["delta"], metrics["10"]["p_value"]) == (
        0,
        -0.5,
        pytest.approx(2 / 2**10),
    )
    assert metrics["10"]["low"] < -0.5 < metrics["10"]["high"] < 0
    assert comparison.pass_at_k(5) == metrics["5"]
    assert "pass@10" in repr(comparison)
    with pytest.raises(et.InputError, match="use k up to 4"):
        et.compare(score_repeated([5]), score_repeated([2], samples=4)).pass_at_k(5)


def test_pass_at_k_change_includes_case_missing_from_one_run():
    metrics = et.compare(score_repeated([3, 3]), score_repeated([3], cases=2)).report["pass_at_k"]["10"]
    assert (metrics["n"], metrics["baseline"], metrics["candidate"]) == (2, 1, 0.5)


def test_execution_rates_match_known_values(sandbox, tmp_path):
    case = {"input": "def f(x):", "entry_point": "f", "tests": "def check(g): assert g(1) == 2"}
    cases = [case | {"id": "a", "reference": "    return x + 1"}, case | {"id": "broken", "tests": "("}]
    programs = ["    return x+1  # so", "```python\ndef f(x):\n  return x + 1\n```", "return x", "return y", "(", None]

    def score_programs(programs):
        outputs = [
            {"id": name, "sample": i, "output": program or "", "status": "ok" if program or name != "a" else "timeout"}
            for name in ("a", "broken")
            for i, program in enumerate(programs)
        ]
        return et.score(cases, outputs, ["code"])

    baseline = score_programs(programs)
    expected = {"compiles": 4 / 6, "runs": 3 / 6, "copies": 2 / 5, "diversity": 9 / 10}
    assert {name: baseline.report["scorers"]["code"][name]["rate"] for name in expected} == pytest.approx(expected)
    assert et.load(baseline.save(tmp_path / "run")).report == baseline.report
    change = et.compare(baseline, score_programs(["return 1 + x"] * 6)).report["scorers"]["code"]
    assert [change[name]["delta"] for name in expected] == pytest.approx([2 / 6, 3 / 6, -2 / 5, -9 / 10])
