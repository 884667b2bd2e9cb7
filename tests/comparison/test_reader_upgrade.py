"""Baselines whose tables evaltools 0.1.0 parsed. The stored values are those that its reader produced."""

import datetime
import json

import pytest
import xlsxwriter

import evaltools as et
from tests.makers import make_cases, make_outputs, read_directory_files

CASE_COUNT = 30


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_as_reader_version_1(scored, directory="baseline"):
    path = scored.save(directory) / "scoring.json"
    metadata = json.loads(path.read_text())
    del metadata["reader_versions"]
    path.write_text(json.dumps(metadata))
    return directory


def score_tool_calls(expectation, arguments):
    cases = [{"id": f"c{i}", "input": "q", **expectation} for i in range(CASE_COUNT)]
    calls = [{"name": "f", "arguments": arguments}]
    return et.score(cases, [{"id": case["id"], "tool_calls": calls} for case in cases])


def expect_call(arguments):
    return {"expected_tool_calls": [{"name": "f", "arguments": arguments}]}


TOOLS = {"tools": [{"name": "f", "parameters": {"type": "object", "properties": {"a": {}}, "required": ["a"]}}]}


@pytest.mark.parametrize(
    ("stored_expectation", "expectation"),
    [(expect_call({"a": 1}), expect_call({"a": 1})), (expect_call({}), expect_call({"a": 1})), (TOOLS, TOOLS)],
)
def test_baseline_with_lost_tool_arguments_is_rejected(stored_expectation, expectation):
    baseline = save_as_reader_version_1(score_tool_calls(stored_expectation, {}))
    candidate = score_tool_calls(expectation, {"a": 2})
    for source in (baseline, et.score(baseline).save("rescored")):
        for compare in (et.compare, et.attribute, lambda before, after: et.compare_many(before, [after])):
            with pytest.raises(et.InputError, match=r"empty arguments.*Score its source table again"):
                compare(source, candidate)


def test_empty_tool_arguments_are_accepted_if_expected_or_current():
    scored = score_tool_calls(expect_call({}), {})
    assert et.compare(save_as_reader_version_1(scored), scored).report["both_pass"] == CASE_COUNT
    baseline, candidate = (score_tool_calls(expect_call({"a": 1}), arguments) for arguments in ({}, {"a": 1}))
    assert et.compare(baseline.save("current"), candidate).report["fixed"] == CASE_COUNT


def score_finish_reasons(column, reason, score_truncated=False, **columns):
    columns[column] = lambda i: reason if i < 12 else "STOP"
    outputs = make_outputs([True] * CASE_COUNT, **columns)
    return et.score(make_cases(CASE_COUNT), outputs, score_truncated=score_truncated)


@pytest.mark.parametrize(
    ("column", "reason", "score_truncated", "regressed_count"),
    [
        ("finish_reason", "MAX_TOKENS", False, 12),
        ("stop_reason", "max_tokens", False, 12),
        ("finish_reason", "MAX_TOKENS", True, 0),
        ("finish_reason", "aborted", True, 12),
    ],
)
def test_statuses_are_derived_again_as_a_measurement_change(tmp_path, column, reason, score_truncated, regressed_count):
    baseline = save_as_reader_version_1(score_finish_reasons(column, reason, score_truncated, status=lambda i: "ok"))
    stored_files = read_directory_files(tmp_path)
    candidate = score_finish_reasons(column, reason, score_truncated)
    comparison, attribution = et.compare(baseline, candidate), et.attribute(baseline, candidate)
    assert comparison.flips.is_empty() and attribution.system.flips.is_empty()
    assert comparison.baseline.report["outcomes"] == candidate.report["outcomes"]
    assert comparison.report["measurement_change"]["regressed"] == regressed_count
    assert attribution.measurement.report["regressed"] == regressed_count
    assert [difference.column for difference in attribution.differences] == ["status"]
    assert et.gate(comparison).verdict != "fail"
    assert et.compare(candidate, baseline).flips.is_empty()
    assert read_directory_files(tmp_path) == stored_files


def test_explicit_statuses_are_not_derived_again():
    scored = score_finish_reasons("finish_reason", "MAX_TOKENS", status=lambda i: "ok")
    comparison = et.compare(save_as_reader_version_1(scored), scored)
    assert (comparison.report["both_pass"], comparison.measurement_change) == (CASE_COUNT, None)


RAW_LABELS = ["true", "0.15", "2024-03-05 00:00:00"]
OUTPUTS = [{"id": f"c{i}", "output": text} for i, text in enumerate(["true", "15%", "on 2024-03-05"])]


def score_raw_labels(scorers=None, question="q"):
    return et.score(make_cases(3, input=lambda i: question, must_contain=RAW_LABELS.__getitem__), OUTPUTS, scorers)


def score_workbook(scorers=None, case_count=3):
    cells = [(True, "General"), (0.15, "0%"), (datetime.date(2024, 3, 5), "yyyy-mm-dd")][:case_count]
    with xlsxwriter.Workbook("cases.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "input", "must_contain"])
        for index, (value, number_format) in enumerate(cells):
            sheet.write_row(index + 1, 0, [f"c{index}", "q"])
            sheet.write(index + 1, 2, value, workbook.add_format({"num_format": number_format}))
    return et.score("cases.xlsx", OUTPUTS[:case_count], scorers)


def has_label(case, result):
    return "".join(case["must_contain"]).lower() in result["output"]


@pytest.mark.parametrize("scorers", [None, ["contains"], [has_label]])
def test_unchanged_workbook_is_compared_with_its_baseline(scorers):
    baseline, candidate = save_as_reader_version_1(score_raw_labels(scorers)), score_workbook(scorers)
    report = et.compare(baseline, candidate).report
    assert (report["both_pass"], report["delta"], report["measurement_change"]["fixed"]) == (3, 0, 2)
    assert et.compare_many(baseline, [candidate]).report["measurement_change"]["fixed"] == 2


def test_relabeled_baseline_still_requires_the_same_cases():
    baseline, candidate = save_as_reader_version_1(score_raw_labels()), score_workbook(case_count=2)
    with pytest.raises(et.InputError, match="only the baseline has the cases c2"):
        et.compare(baseline, candidate)
    report = et.compare(baseline, candidate, common=True).report
    assert (report["both_pass"], report["left_out"]) == (2, {"only_baseline": ["c2"]})


def test_other_label_differences_are_rejected():
    for baseline, candidate in [
        (score_raw_labels().save("current"), score_workbook()),
        (save_as_reader_version_1(score_raw_labels(question="Q?"), "other_input"), score_workbook()),
        (save_as_reader_version_1(score_raw_labels([has_label]), "function"), score_workbook([has_label]).save("new")),
    ]:
        with pytest.raises(et.InputError, match="must_contain differs"):
            et.compare(baseline, candidate)
