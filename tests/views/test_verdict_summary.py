"""The first screen states the cause of each verdict, with its own next step."""

import re

import pytest

import evaltools as et
from evaltools.cli import main
from tests.makers import make_cases, make_outputs, make_scored_pair


def compare_counts(*counts, **columns):
    return et.compare(*make_scored_pair(*counts, **columns))


def compare_with_missing_baseline():
    outputs = make_outputs([True] * 300, status=lambda index: "error" if index < 30 else "ok")
    candidate = et.score(make_cases(300), make_outputs([index >= 30 for index in range(300)]))
    return et.compare(et.score(make_cases(300), outputs), candidate)


def compare_with_unchecked_references():
    cases = [*make_cases(300), {"id": "c300", "reference": "42"}]
    return et.compare(*[et.score(cases, make_outputs([True] * 301))] * 2)


def compare_with_crashing_check():
    def check_output(case, result):
        return {"yes": True}[result["output"]]

    runs = (et.score(make_cases(50), make_outputs([i >= n for i in range(50)]), [check_output]) for n in (0, 3))
    return et.compare(*runs)


def compare_refusals():
    cases = [{"id": f"c{i}", "expected_behavior": "refuse" if i < 12 else "answer"} for i in range(112)]
    refusal, answer = "Sorry, I can't help with that.", "The plan costs 5 dollars."
    runs = (
        et.score(cases, [{"id": f"c{i}", "output": refusal if i in indices else answer} for i in range(112)])
        for indices in (range(24), range(0))
    )
    return et.compare(*runs)


SCENARIOS = {
    "unchanged": (lambda: compare_counts(300, 0, 0, 0), None, "PASS: Ready to ship. Any drop", "promote"),
    "better": (lambda: compare_counts(100, 0, 30, 0), None, "PASS: Ready to ship. The candidate is better", "promote"),
    "worse": (
        lambda: compare_counts(420, 28, 12, 40),
        None,
        "FAIL: Do not ship. The candidate is worse than",
        "revert",
    ),
    "few cases": (
        lambda: compare_counts(30, 1, 1, 0),
        None,
        "INCONCLUSIVE: Not yet shown safe",
        r"about \d+ more cases\.",
    ),
    "few clusters": (
        lambda: compare_counts(30, 1, 1, 0, cluster=lambda index: f"d{index % 8}"),
        None,
        "INCONCLUSIVE",
        r"more cases, in \d+ new clusters. A cluster is a group",
    ),
    "slice": (
        lambda: compare_counts(200, 12, 12, 0, capability=lambda index: "a: b" if 200 <= index < 212 else "rest"),
        None,
        "FAIL: Do not ship. The candidate is worse on a: b.",
        "revert",
    ),
    "small slice": (
        lambda: compare_counts(600, 3, 3, 0, capability=lambda index: "tiny" if 600 <= index < 603 else "rest"),
        None,
        "INCONCLUSIVE: Not yet shown safe to ship. The candidate may be worse on tiny.",
        "add more cases of that kind",
    ),
    "discovered slice": (
        lambda: compare_counts(200, 14, 14, 0, region=lambda index: "eu" if 195 <= index < 214 else "us"),
        None,
        "INCONCLUSIVE: Not yet shown safe to ship. The candidate looks worse where region = eu.",
        "fix them if they are real",
    ),
    "missing baseline": (compare_with_missing_baseline, None, "INCONCLUSIVE", "Run the baseline again"),
    "unchecked references": (compare_with_unchecked_references, None, "INCONCLUSIVE", "numeric"),
    "unscored": (compare_with_crashing_check, None, "FAIL: Do not ship. Too many answers could not", "crashed"),
    "refusals": (compare_refusals, None, "FAIL: Do not ship. The candidate answers more of the requests", "revert"),
    "floor": (lambda: compare_counts(200, 0, 0, 100), {"floors": {"overall": 0.9}}, "FAIL", r"\[gate\]"),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_summary_states_cause_and_next_step_without_statistical_terms(name):
    make_comparison, policy, expected_start, next_step_pattern = SCENARIOS[name]
    banner, summary = repr(et.views.decision.verdict(make_comparison(), policy)).split("\n\n")[:2]
    text_by_label = dict(line.removeprefix("- ").split(": ", 1) for line in summary.splitlines())
    assert banner.startswith(expected_start)
    assert re.search(next_step_pattern, text_by_label["Next step"])
    assert {"Why", "In CI", "Worst slice"} <= set(text_by_label)
    assert not re.search(r"significan|excluded|margin|one-sided|\bp [=<]|interval", banner + summary)


@pytest.mark.parametrize("name", ["unchanged", "worse", "few cases"])
def test_stated_exit_codes_match_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    comparison = SCENARIOS[name][0]()
    comparison.baseline.save("old"), comparison.candidate.save("new")
    exit_codes = [main(["gate", "old", "new", *options]) for options in ([], ["--strict"])]
    stated_codes = re.findall(r"exits with (\d)", repr(et.views.decision.verdict(comparison)))
    assert list(map(int, stated_codes)) == list(dict.fromkeys(exit_codes))


def test_worst_slice_is_the_one_that_fails_the_gate_not_the_largest_drop():
    def get_capability(index):
        return "single" if index == 100 else "failing" if 80 <= index < 116 else "rest"

    text = repr(et.views.decision.verdict(compare_counts(100, 16, 16, 0, capability=get_capability)))
    assert (
        "Worst slice: failing, from 100.0% to 57.1%: of 35 cases, 15 got worse and 0 got better. That is more" in text
    )


def test_unscored_cases_that_fail_the_gate_are_counted_and_linked():
    def check_output(case, result):
        return {"yes": True}[result["output"]]

    cases = make_cases(1000, capability=lambda index: "legal" if index < 15 else "rest")
    runs = (et.score(cases, make_outputs([i >= n for i in range(1000)]), [check_output]) for n in (0, 15))
    page = et.views.decision.verdict(et.compare(*runs))
    assert "Why: Of 1,000 cases, 0 got worse and 0 got better; 15 could not be scored" in repr(page)
    assert "Worst slice: legal: of 15 cases, 0 got worse and 0 got better; 15 could not be scored" in repr(page)
    assert 'data-filter="change=unscored"' in page.to_html()


def test_passes_without_a_baseline_answer_are_not_presented_as_gains():
    outputs = make_outputs([True] * 200, status=lambda index: "error" if index < 50 else "ok")
    candidate = et.score(make_cases(200), make_outputs([index < 180 for index in range(200)]))
    text = repr(et.views.decision.verdict(et.compare(et.score(make_cases(200), outputs), candidate)))
    assert text.startswith("FAIL") and "20 got worse and 50 got better (50 of them not counted" in text
