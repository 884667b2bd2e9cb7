import json

import polars as pl
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.tables import read, to_rows
from tests.makers import write_jsonl

CASE = {"id": "a", "input": "q", "must_contain": "yes", "must_not_contains": "secret"}
OUTPUTS = [{"id": "a", "output": "yes, secret"}]
RENAME = {"must_not_contains": "original_must_not_contains"}


def create_judge():
    return et.judges.get("relevance", system=lambda case: '{"rationale": "r", "label": "YES"}')


@pytest.mark.parametrize(
    ("column", "intended"),
    [
        ("must_not_contains", "must_not_contain"),
        ("Must Contains", "must_contain"),
        ("mustNotContain", "must_not_contain"),
        ("must_contian", "must_contain"),
        ("must_contain.1", "must_contain"),
        ("expected_behaviour", "expected_behavior"),
        ("expected_source", "expected_sources"),
        ("expected_tool_call", "expected_tool_calls"),
        ("jsonschema", "json_schema"),
        ("references", "reference"),
        ("refrence", "reference"),
        ("capabilities", "capability"),
        ("langauge", "language"),
        ("clusters", "cluster"),
    ],
)
def test_near_miss_is_rejected_and_can_be_renamed(column, intended):
    rows = [{"id": "a", "input": "q"}, {"id": "b", "input": "q", column: "x"}]
    with pytest.raises(et.InputError, match=f'"{column}" looks like {intended},') as error:
        et.read_cases(rows)
    columns = json.loads(str(error.value).partition("columns=")[2].partition(" in Python")[0])
    assert et.read_cases(et.read_cases(rows, columns))[columns[column]].to_list() == [None, "x"]


def test_ordinary_columns_are_kept():
    names = "notes references_url context_length test_id inputs_hash category content text texts test tool ids idx"
    names += (
        " preference input2 input_1 cluster_id dataset expected_score entry_count token_count question answer 质量 %"
    )
    assert et.read_cases([dict.fromkeys(names.split(), "x")]).columns[2:] == names.split()


@pytest.mark.parametrize(
    "column",
    ["reference_a", "input_a", "context_a", "references", "inputs", "contexts", "_id", "languages", "capabilities"],
)
def test_extension_of_present_column_is_user_defined(column):
    case = {"id": "a", "capability": "c", "input": "q", "reference": "r", "context": "c", "language": "en", column: "x"}
    assert to_rows(et.read_cases([case])) == [case]
    assert "misspelt_column" not in et.lint([case]).findings.filter(level="error")["code"]


@pytest.mark.parametrize(
    ("column", "intended"),
    [("must_contains", "must_contain"), ("expected_behaviors", "expected_behavior"), ("refrence", "reference")],
)
def test_misspelling_beside_correct_column_is_rejected(column, intended):
    with pytest.raises(et.InputError, match=f"looks like {intended},"):
        et.read_cases([{"input": "q1", intended: "answer"}, {"input": "q2", column: "answer"}])


def test_every_entry_point_rejects_near_miss(tmp_path):
    calls = [
        lambda: et.score([CASE], OUTPUTS),
        lambda: et.score(pl.DataFrame([CASE | OUTPUTS[0]])),
        lambda: et.generate([CASE], lambda case: "yes", to=tmp_path / "run"),
        lambda: et.judge([CASE], OUTPUTS, create_judge(), to=tmp_path / "judged"),
        lambda: et.scorers.get("not_contains")(CASE, OUTPUTS[0]),
        lambda: et.read_cases([CASE], {"must_not_contains": "must_not_contains"}),
    ]
    for call in calls:
        with pytest.raises(et.InputError, match="looks like must_not_contain,"):
            call()
    findings = et.lint([CASE]).findings.filter(level="error")
    assert findings["code"].to_list() == ["misspelt_column"]
    assert json.dumps(RENAME) in findings["message"][0]


def test_renamed_column_is_kept_and_stays_hidden(tmp_path):
    run = et.generate([CASE], lambda case: f"yes {sorted(case)}", to=tmp_path / "run", columns=RENAME)
    assert "must" not in run.outputs["output"][0]
    assert to_rows(et.score(run).cases)[0]["original_must_not_contains"] == "secret"
    assert et.lint([CASE], columns=RENAME).ok


def test_command_line_rejects_and_renames(tmp_path, capsys):
    table = write_jsonl(tmp_path / "cases.jsonl", [CASE | OUTPUTS[0]])
    command = ["score", str(table), "--to", str(tmp_path / "run")]
    assert main(command) == 2
    assert '--column "must_not_contains=original_must_not_contains"' in capsys.readouterr().err
    assert main([*command, "--column", "must_not_contains=original_must_not_contains"]) == 0


def test_stored_run_with_a_near_miss_stays_usable(tmp_path, monkeypatch):
    directory = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(read, "find_misspelled_columns", lambda columns: {})
        et.score([CASE], OUTPUTS).save(directory)
    stored = et.load(directory)
    for scored in (et.score(directory), et.score(directory, OUTPUTS), et.score(stored.cases, OUTPUTS)):
        assert scored.verdicts["outcome"].to_list() == ["pass"]
    assert et.generate(stored.cases, lambda case: "yes", to=tmp_path / "new").outputs.height == 1
    judged = et.judge(directory, OUTPUTS, create_judge(), to=tmp_path / "judged")
    assert et.score(directory, scorers=[judged]).verdicts["outcome"].to_list() == ["pass"]
