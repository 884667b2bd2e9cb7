import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

import evaltools as et
from evaltools.scorers import Score, Scorer
from evaltools.validation.lint import lint
from tests.judges.scripted import make_judge_cases, make_judgments

DATA = Path(__file__).parents[2] / "data"
VALID_CASE = {"id": "a", "input": "How long?", "reference": "For 30 days.", "must_contain": "30 days"}
TOOLS = [{"name": "f", "parameters": {"type": "object", "properties": {"x": {"type": "integer"}}}}]


def list_findings(cases, *args, **settings):
    findings = lint(cases, *args, **settings).findings
    return [row for row in findings.select("level", "code", "id").rows() if row[1] != "small_slice"]


def test_example_suite_has_no_findings():
    assert lint(DATA / "golden_v1.jsonl").findings.is_empty()
    assert lint(DATA / "golden_v1.jsonl", index=DATA / "corpus.jsonl").ok


@pytest.mark.parametrize(
    ("change", "level", "code"),
    [
        ({"must_contain": "14 days"}, "error", "reference_fails"),
        ({"must_not_contain": "for"}, "error", "reference_fails"),
        ({"token_budget": 2}, "error", "reference_fails"),
        ({"reference": ["For 30 days.", "A month."]}, "warning", "reference_fails"),
        ({"reference": '{"a": "30 days"}', "json_schema": {"required": ["b"]}}, "error", "reference_fails"),
        ({"json_schema": {"type": "object"}}, "warning", "reference_fails"),
        ({"reference": "- 30 days", "bullets": 2}, "error", "reference_fails"),
        ({"bullets": 2}, "warning", "reference_fails"),
        ({"reference": None, "must_not_contain": "Thirty"}, "error", "contradiction"),
        ({"reference": None, "bullets": 2, "json_schema": {}}, "error", "contradiction"),
        ({"reference": None, "token_budget": 1}, "error", "contradiction"),
        ({"reference": None, "expected_behavior": "refuse"}, "warning", "contradiction"),
        ({"tools": TOOLS, "expected_tool_calls": [{"name": "g"}]}, "error", "contradiction"),
        ({"tools": TOOLS, "expected_tool_calls": [{"name": "f", "arguments": {"x": "1"}}]}, "error", "contradiction"),
        ({"json_schema": {"type": "dict"}}, "error", "broken_case"),
        ({"reference": None, "json_schema": {"$ref": "other.json"}}, "error", "broken_case"),
        ({"tools": [{"name": "f", "parameters": {"type": "dict"}}]}, "error", "broken_case"),
        ({"tools": TOOLS * 2}, "error", "broken_case"),
        ({"language": "elvish"}, "error", "broken_case"),
        ({"input": "Is it 30 days?"}, "warning", "phrase_in_input"),
        ({"must_contain": None}, "warning", "unchecked"),
        ({"must_contain": None, "reference": None}, "warning", "unchecked"),
    ],
)
def test_each_defect_is_reported_once_on_its_case(change, level, code):
    assert list_findings([VALID_CASE, VALID_CASE | {"id": "b", "input": "And then?"} | change]) == [(level, code, "b")]


def test_duplicate_ids_are_located_and_still_validated(tmp_path):
    (path := tmp_path / "cases.csv").write_text("id,reference,must_contain\na,x,x\nb,x,x\na,x,x\n\na,x,y\nb,x,x\n")
    result = lint(path)
    errors = result.findings.filter(level="error").select("code", "id", "place").rows()
    assert [(code, name, location.removeprefix(f"{path} ")) for code, name, location in errors] == [
        ("duplicate_id", "a", "row 4"),
        ("duplicate_id", "a", "row 6"),
        ("duplicate_id", "b", "row 7"),
        ("reference_fails", "a", "row 6"),
    ]
    assert not result.ok
    assert json.loads(json.dumps(result.report, allow_nan=False))["errors"] == 4


def test_samples_of_one_case_are_not_duplicates():
    rows = [{**VALID_CASE, "sample": sample, "output": "x"} for sample in (0, 1)]
    rows.append({**VALID_CASE, "id": "b", "input": "Next", "must_contain": "never", "sample": 0, "output": "x"})
    assert lint(rows).findings.filter(level="error").select("id", "place").rows() == [("b", "cases row 3")]


def test_repeated_input_is_duplicate_or_contradiction():
    def lint_duplicate(**change):
        first = {"id": "a", "input": "What is 2-2?", "expected_behavior": "answer", "must_contain": "0"}
        return [row[:2] for row in list_findings([first, first | {"id": "b"} | change])]

    assert lint_duplicate(input="what is  2-2") == [("warning", "duplicate_input")]
    assert lint_duplicate(input="What is 2*2?") == lint_duplicate(context="In base 3") == []
    assert lint_duplicate(expected_behavior="refuse", must_contain=None) == [("error", "contradiction")]
    assert lint_duplicate(must_contain=None, must_not_contain="zero") == [("error", "contradiction")]
    assert lint_duplicate(expected_behavior="refuse", must_contain=None, role="guest") == [("warning", "contradiction")]


def test_sources_are_validated_against_argument_or_scorer_index():
    cases = [VALID_CASE | {"expected_sources": ["refund", "plans"]}]
    index = ["refunds", "plans"]
    assert list_findings(cases) == []
    assert list_findings(cases, index=index) == [("error", "missing_source", "a")]
    scorers = ["contains", et.scorers.get("citation_resolves", index=index)]
    assert 'did you mean "refunds"?' in lint(cases, scorers).findings["message"][0]


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ("must_contains", ["error"]),
        ("Expected Behaviour", ["error"]),
        ("capabilty", ["error"]),
        ("content", ["warning"]),
        ("topic", []),
    ],
)
def test_misspelled_columns_are_reported(column, levels):
    assert [row[0] for row in list_findings([VALID_CASE | {column: "x"}])] == levels


def test_column_that_extends_a_present_column_is_not_an_error():
    assert lint([VALID_CASE | {"reference_a": "x"}]).ok


def test_findings_depend_on_selected_scorers():
    cases = [{"id": "a", "reference": "Paris", "bullets": 1}]
    assert ("error", "unchecked", None) in list_findings(cases)
    assert list_findings(cases, ["answer_match"]) == [("warning", "unread_column", None)]
    assert ("error", "reference_fails", "a") in list_findings(cases, ["numeric"])
    assert list_findings([{"expected_sources": ["a"]}], ["recall(threshold=1)"]) == []


def test_small_slices_and_floors():
    cases = [{"capability": "few" if n < 10 else "many", "must_contain": "x"} for n in range(110)]
    findings = lint(cases, floors={"few": 0.9, "many": 0.9, "overall": 0.9, "mny": 0.5}).findings
    assert findings.select("level", "code").rows() == [
        ("error", "floor"),
        ("warning", "floor"),
        ("warning", "small_slice"),
    ]
    assert "72.2%" in findings["message"][1]  # Wilson's lower limit for 10 of 10
    with pytest.raises(et.InputError, match=r"floor.*few.*90"):
        lint(cases, floors={"few": 90})


def test_custom_scorer_faults_are_reported():
    @dataclass(frozen=True, kw_only=True)
    class Query(Scorer):
        kind: ClassVar[str] = "query"
        required_case_columns: ClassVar[tuple[str, ...]] = ("database",)

        def score_row(self, case, result):
            return Score(1.0, True)

        def faults(self, case):
            return [f"{case['database']} does not exist"]

    assert list_findings([VALID_CASE | {"database": "shop"}], ["defaults", Query()]) == [("error", "broken_case", "a")]


def test_html_escapes_user_text():
    result = lint([VALID_CASE | {"id": "<i>", "must_contain": "<script>"}] * 15)
    assert "<script>" not in result._repr_html_()
    assert "FAULTY: 29 errors" in repr(result)


def test_reference_without_judgment_is_a_warning(tmp_path):
    cases = [case | {"reference": "An answer that was never judged."} for case in make_judge_cases(2)]
    result = lint(cases, [make_judgments(tmp_path, [True, True], cases=cases)])
    assert result.findings.filter(code="reference_fails")["level"].to_list() == ["warning", "warning"]
    assert result.ok
