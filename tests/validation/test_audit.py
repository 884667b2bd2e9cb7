import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

import evaltools as et
from evaltools.validation.audit import ALL_CHECKS_NAME, audit
from evaltools.validation.perturbations import generate_perturbations

GOLDEN = Path(__file__).parents[2] / "data/golden_v1.jsonl"
CASES = [
    {"id": f"q{n}", "input": "How long?", "reference": f"The limit is {n} days.", "must_contain": f"{n} days"}
    for n in range(10, 30)
]


def perturb_reference(reference, **case):
    variants = generate_perturbations(et.read_cases([{"reference": reference, **case}]))
    return dict(variants.select("change", "output").rows())


def get_error_rates(result, scorer):
    rows = result.table.filter(pl.col("change") != "any", scorer=scorer)
    return dict(rows.select("change", "rate").rows())


@pytest.mark.parametrize(
    ("reference", "change", "expected"),
    [
        ("You can link 9 devices.", "negated", "You cannot link 9 devices."),
        ("Guests can't edit.", "negated", "Guests can edit."),
        ("Yes, it is free.", "negated", "No, it is not free."),
        ("No. Refunds take a week.", "negated", "Yes. Refunds take a week."),
        ("It was due on day 4, so it is late.", "negated", "It is not true that it was due on day 4, so it is late."),
        ("Run tarn abort.", "negated", "Do not run tarn abort."),
        ("Paris", "negated", "It is not Paris"),
        ('{"sso": true, "note": "true"}', "negated", '{"sso": false, "note": "true"}'),
        ("Die Erstattung dauert sieben Werktage.", "negated", None),
        ("No one knows.", "number_changed", None),
        ("1. Open it\n2. Save it", "number_changed", None),
        ('{"top 5": "all"}', "number_changed", None),
        ("It costs $30 a month.", "cut_off", "It costs"),
        ("It resets at midnight UTC.", "cut_off", "It"),
        ("Yes, for 30 days.", "cut_off", None),
        ("Paris", "cut_off", None),
        ("Refunds take a week.", "entity_swapped", None),
        ("Paris", "entity_swapped", "Quillmere"),
        ("Open Settings for 5 Mb of SSO, or `Main`.", "case", "open settings for 5 Mb of SSO, or `Main`."),
        ("sync.log", "case", None),
        ("It can't be done.", "punctuation", "It can’t be done"),
        ("It lasts 42 days on Windows 10.", "number_words", "It lasts forty-two days on Windows 10."),
        ("It takes two days.", "number_words", "It takes 2 days."),
        ("It costs $42 or 2.5 GB.", "number_words", None),
        ('{"days": 30}', "padding", None),
    ],
)
def test_perturbation_is_generated_only_if_label_is_certain(reference, change, expected):
    assert perturb_reference(reference).get(change) == expected


def test_case_columns_restrict_perturbations():
    assert perturb_reference("Seat 12 costs 7 a month.", input="What does seat 12 cost?")["number_changed"].startswith(
        "Seat 12 "
    )
    assert "number_changed" not in perturb_reference([str(n) for n in range(1, 10)])
    assert "padding" not in perturb_reference("Ten days.", token_budget=5)
    assert "padding" not in perturb_reference("Ten days.", must_not_contain=["thanks", "good"])
    assert "negated" not in perturb_reference("Berlin", language="de")
    assert set(perturb_reference("SELECT 1 FROM Users", database="shop")) == {"unchanged", "empty"}
    assert perturb_reference("I can't help.", expected_behavior="refuse") == {}
    assert perturb_reference("It is 5 [Doc-7].", expected_sources=["Doc-7"])["number_changed"].endswith(" [Doc-7].")


@given(st.lists(st.text("aB 1.\n-'[]{}\"`退é,No", min_size=1).filter(str.strip), min_size=1, max_size=20))
def test_perturbations_differ_from_reference(references):
    variants = generate_perturbations(et.read_cases([{"reference": text} for text in references]))
    before = variants.filter(change="unchanged").select("id", before="output")
    changed = variants.filter(pl.col("change") != "unchanged").join(before, on="id")
    assert changed.height >= len(references)
    assert (changed["output"] != changed["before"]).all()


def test_audit_detects_known_errors_of_contains_and_exact_match():
    result = audit(CASES, ["contains", "exact_match"])
    false_pass_rates = {"negated": 0, "number_changed": 0, "empty": 0, "cut_off": 0, "only_in_reasoning": 0}
    false_fail_rates = dict.fromkeys(
        ("unchanged", "case", "punctuation", "number_words", "padding", "reasoning", "markdown"), 0
    )
    assert get_error_rates(result, "contains") == false_pass_rates | false_fail_rates | {"negated": 1}
    assert (
        get_error_rates(result, "exact_match")
        == get_error_rates(result, ALL_CHECKS_NAME)
        == false_pass_rates | false_fail_rates | {"padding": 1}
    )
    row = result.table.filter(scorer="contains", change="negated").row(0, named=True)
    assert (row["low"], row["high"]) == pytest.approx(proportion_confint(20, 20, method="wilson"))
    assert "HOLDS" in repr(result)
    assert "exact_match would stop a right answer" in repr(result)


def test_suite_verdicts_match_score():
    cases = et.read_cases(GOLDEN).gather_every(5)
    result = audit(cases)
    assert "contains would let a wrong answer ship" in repr(result)
    outputs = result.variants.with_columns(sample=pl.int_range(pl.len()).over("id"), output_tokens=1)
    verdicts = et.score(cases, outputs.select("id", "sample", "output", "output_tokens")).verdicts
    joined = outputs.join(verdicts, on=["id", "sample"])
    assert joined["passed"].to_list() == (joined["outcome"] == "pass").to_list()


def test_audit_is_seeded_and_independent_of_row_order():
    cases = et.read_cases(GOLDEN).gather_every(10)
    first, second = audit(cases), audit(cases.reverse())
    assert json.dumps(first.report, allow_nan=False) == json.dumps(second.report)
    assert first.variants.equals(second.variants)
    assert not first.variants["output"].equals(generate_perturbations(cases, seed=1)["output"])


def test_always_failing_check_is_not_audited():
    result = audit(CASES, [lambda case, result: False])
    assert get_error_rates(result, "lambda") == {"unchanged": 1}
    assert "NOTHING TO AUDIT" in repr(result)


def test_form_checks_are_reported_only_without_content_checks():
    cases = [{"reference": '{"days": 30}', "json_schema": {"type": "object"}, "expected_sources": ["a"]}]
    result = audit(cases, ["json", "citation_recall"])
    assert result.table.filter(scorer="json")["role"].unique().to_list() == ["form"]
    assert result.unaudited_scorers == ["citation_recall"]
    assert "cases with checks of form alone would let a wrong answer ship" in repr(result)


def test_tool_calls_are_perturbed():
    calls = [{"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {}}]
    result = audit([{"expected_tool_calls": calls, "must_contain": "done"}])
    assert result.unaudited_scorers == ["contains"]
    assert get_error_rates(result, "tool_match") == {
        "empty": 0,
        "call_dropped": 0,
        "argument_changed": 0,
        "unchanged": 0,
    }


def test_diagnostic_means_are_reported_per_change():
    result = audit([{key: case[key] for key in ("id", "reference")} for case in CASES])
    row = result.diagnostics.filter(scorer="token_f1", change="negated").row(0, named=True)
    assert (row["n"], row["unchanged"], row["mean"]) == (20, 1, pytest.approx(10 / 11))
    assert result.table.is_empty()
    assert "How the diagnostics move" in result._repr_html_()


def test_html_has_chart_and_escapes_text():
    page = audit([{"reference": "It is <script> 5.", "must_contain": "5"}])._repr_html_()
    assert "<svg" in page
    assert "<script>" not in page


def test_audit_requires_a_reference():
    with pytest.raises(et.InputError, match="no case that expects an answer has a reference"):
        audit([{"must_contain": "x"}])
