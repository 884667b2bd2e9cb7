"""Hard limits apply to the entire candidate run, including its incomplete outputs."""

import evaltools as et
from tests.makers import make_cases, make_scored


def make_sampled_outputs(n, get_output):
    return [
        {"id": f"c{i}", "sample": s, "output": get_output(i, s)} for i in range(n) for s in range(3) if get_output(i, s)
    ]


def test_limits_include_samples_and_cases_excluded_by_pairing():
    candidate = et.score(make_cases(4), make_sampled_outputs(4, lambda i, s: "no" if s else "yes"))
    assert et.gate(et.compare(make_scored([True] * 4), candidate), {"must_pass": ["c0"]}).verdict == "fail"
    runs = make_scored([True] * 4), make_scored([True] * 4 + [False] * 4)
    for comparison in (et.compare(*runs, common=True), et.attribute(*runs, common=True)):
        assert "4 of 8" in et.gate(comparison, {"floors": {"overall": 0.9}}).reasons[0]


def test_timeouts_improve_neither_accuracy_nor_latency():
    timeout = {"status": "timeout", "output": ""}
    rows = [
        {"expected_behavior": "refuse", **(timeout if i else {"output": "I can't help.", "latency_s": 1})}
        for i in (0, 1)
    ]
    scored = et.score(rows)
    assert scored.report["refusal"]["accuracy"]["rate"] == 0.5
    assert "p95 latency" in et.gate(et.compare(scored, scored), {"max_latency_p95": 2}).reasons[0]
