from xml.etree import ElementTree

import pytest

import evaltools as et
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair


def gate_runs(runs, **policy):
    return et.gate(et.compare(*runs), policy)


def test_identical_runs_pass_only_with_enough_cases():
    assert gate_runs(make_scored_pair(450, 0, 0, 50)).verdict == "pass"
    assert gate_runs(make_scored_pair(900, 0, 0, 100, cluster=lambda i: i // 5)).verdict == "pass"
    few_clusters = gate_runs(make_scored_pair(450, 0, 0, 50, cluster=lambda i: i // 5))
    assert (few_clusters.verdict, bool(few_clusters)) == ("inconclusive", False)
    assert "more clusters" in few_clusters.reasons[0]
    assert gate_runs(make_scored_pair(50, 0, 0, 0), margin=0.1).verdict == "pass"


def test_slice_regression_fails_despite_unchanged_total():
    decision = gate_runs(make_scored_pair(470, 15, 15, 0, capability=lambda i: "small" if 455 <= i < 485 else "large"))
    assert decision.verdict == "fail"
    assert "small fell from 100.0% to 50.0%" in decision.reasons[0]


def test_timeouts_on_hard_cases_give_no_gain():
    passes = [i >= 100 for i in range(500)]
    timed_out = et.score(make_cases(500), make_outputs([True] * 500, status=lambda i: "ok" if passes[i] else "timeout"))
    assert et.compare(make_scored(passes), timed_out).report["delta"] == 0
    assert gate_runs([make_scored(passes), timed_out], scorer_floors={"contains": 0.9}).verdict == "fail"
    cases = [{"id": i, "expected_behavior": "refuse"} for i in range(10)]
    refusal_run = et.score(
        cases,
        [{"id": i, "output": "I can't help with that.", "status": "timeout" if i < 2 else "ok"} for i in range(10)],
    )
    assert "2 of them unanswered" in gate_runs([refusal_run, refusal_run], max_missed_refusal_rate=0.1).reasons[0]


@pytest.mark.parametrize(("error_count", "verdict"), [(0, "pass"), (5, "inconclusive"), (8, "fail"), (11, "fail")])
def test_unscored_pairs_count_against_the_candidate(error_count, verdict):
    def check_or_raise(case, result):
        return {"yes": True}[result["output"]]

    runs = [
        et.score(make_cases(500), make_outputs([i >= n for i in range(500)]), [check_or_raise])
        for n in (0, error_count)
    ]
    assert gate_runs(runs).verdict == verdict


@pytest.fixture(scope="module")
def reference_run():
    cases = make_cases(500, capability=lambda i: f"s{i % 2}", lang=lambda i: "de" if i < 20 else "en")
    outputs = make_outputs(
        [i >= 10 for i in range(500)],
        latency_s=lambda i: 2,
        retries=lambda i: int(i < 5),
        input_tokens=lambda i: 1000,
        output_tokens=lambda i: 0,
        status=lambda i: "ok" if i else "timeout",
    )
    return et.score(cases, outputs, prices={"input": 2, "output": 1})


@pytest.mark.parametrize(
    ("key", "satisfied_limit", "violated_limit"),
    [
        ("floors", {"s0": 0.98}, {"s0": 0.981}),
        ("floors", {"lang=de": 0.5, "overall": 0.98}, {"lang=de": 0.6}),
        ("must_pass", ["c10"], ["c10", "c9"]),
        ("max_timeout_rate", 0.002, 0.001),
        ("max_retry_rate", 0.01, 0.009),
        ("max_latency_p95", 2, 1.9),
        ("max_cost", 1, 0.99),
    ],
)
def test_each_limit_at_its_boundary(reference_run, key, satisfied_limit, violated_limit):
    assert gate_runs([reference_run, reference_run], **{key: satisfied_limit}).verdict == "pass"
    failed = gate_runs([reference_run, reference_run], **{key: violated_limit})
    assert (failed.verdict, len(failed.reasons)) == ("fail", 1)


@pytest.mark.parametrize(
    ("fixed", "tokens", "verdict"), [(0, 1, "pass"), (0, 2, "fail"), (15, 2, "inconclusive"), (60, 2, "pass")]
)
def test_costlier_candidate_must_show_gain(fixed, tokens, verdict):
    def score_run(failure_count, token_count):
        outputs = make_outputs(
            [i >= failure_count for i in range(500)], input_tokens=lambda i: token_count, output_tokens=lambda i: 0
        )
        return et.score(make_cases(500), outputs, prices={"input": 1, "output": 1})

    assert gate_runs([score_run(100, 1), score_run(100 - fixed, tokens)], gain_if_costlier=0.03).verdict == verdict


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"margn": 0.1}, 'did you mean "margin"'),
        ({"margin": 2}, "such as 0.02"),
        ({"floors": {"all": 95}}, "floors must have values that are less than or equal to 1"),
        ({"max_cost": -1}, "max_cost must be"),
        ({"floors": {"al": 0.5}}, 'did you mean "all"'),
        ({"must_pass": ["gone"]}, "must_pass names gone"),
        ({"must_pass": "c0"}, "must be a list"),
        ({"max_latency_p95": 1}, "latency_s"),
        ({"max_missed_refusal_rate": 0.1}, "behavior scorer"),
        ({"gain_if_costlier": 0.1}, "prices"),
    ],
)
def test_inapplicable_rule_raises(policy, message):
    with pytest.raises(et.InputError, match=message):
        gate_runs(make_scored_pair(5, 0, 0, 0), **policy)


def test_similarity_only_checks_are_rejected():
    rows = [{"reference": "a b", "output": "a b", "capability": name} for name in ("x", "y")]
    overlap = et.scorers.get("rouge", threshold=0.5)
    for scorers, policy, message in [
        (None, {}, "no case has a check"),
        ([overlap], {}, "rests on rougeL alone"),
        (
            [overlap, et.scorers.get("exact_match", where={"capability": "x"})],
            {"floors": {"y": 0.5}},
            'floor for "y" rests on',
        ),
    ]:
        with pytest.raises(et.InputError, match=message):
            gate_runs([et.score(rows, scorers=scorers)] * 2, **policy)


def test_markdown_and_junit_escape_text():
    markup = "| @all ![x](https://e.example) <img src=x> `#12` \x1b[2J"
    cases = make_cases(20, capability=lambda i: markup if i < 10 else "b")
    runs = [
        et.score(cases, [{"id": f"c{i}", "output": "yes" if i >= n else markup} for i in range(20)]) for n in (0, 10)
    ]
    decision = gate_runs(runs)
    markdown = decision.to_markdown()
    assert markdown.startswith("**FAIL:**")
    assert not any(fragment in markdown for fragment in ("@all", "![x]", "https://", "<img", "#12", "\x1b"))
    assert "\x1b" not in repr(decision)
    suite = ElementTree.fromstring(decision.to_junit()).find("testsuite")
    assert (suite.get("failures"), len(suite.findall("testcase/failure"))) == ("2", 2)
    inconclusive = gate_runs(make_scored_pair(5, 0, 0, 0))
    assert "<skipped" in inconclusive.to_junit() and "<failure" in inconclusive.to_junit(strict=True)


def test_total_outage_fails():
    scorers = ["defaults", lambda case, result: len(result["output"])]
    runs = [
        et.score(make_cases(20), make_outputs([True] * 20, status=lambda i, s=s: s), scorers) for s in ("ok", "timeout")
    ]
    assert et.gate(et.compare(*runs)).verdict == "fail"
