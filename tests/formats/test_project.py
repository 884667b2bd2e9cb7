"""A complete project made by evaltools 0.1.0 gates new runs with no manual step."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import evaltools as et
from evaltools.cli import main
from tests.makers import read_directory_files

PROJECT = Path(__file__).parent / "1" / "project"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, bubblewrap):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("bot", None)

    def run(command, exit_code=0):
        actual_code = main(command.split())
        captured = capsys.readouterr()
        assert actual_code == exit_code, captured.out + captured.err
        return captured.out

    yield run
    sys.modules.pop("bot", None)


def create_run(run_cli, function_name):
    run_cli(f"run bot:{function_name} --to runs/new")
    run_cli("judge runs/new --resume")


def list_changed_files():
    return [str(path) for path, content in read_directory_files(PROJECT).items() if path.read_bytes() != content]


def test_an_unchanged_system_passes_and_the_measurement_change_is_separate(run_cli):
    create_run(run_cli, "answer")
    decision = json.loads(run_cli("gate runs/new --strict --json"))
    assert (decision["verdict"], decision["comparison"]["regressed"], decision["comparison"]["fixed"]) == ("pass", 0, 0)
    assert any("36 labels" in finding["reason"] for finding in decision["findings"])
    assert et.compare("runs/new").measurement_change.flips.select("id", "change").rows() == [
        ("code-0", "regressed"),
        ("json-0", "regressed"),
        ("tool-0", "fixed"),
    ]
    for command in ("compare runs/new", "gate runs/new", "gate runs/new --markdown"):
        assert "79.2% to 77.1%" in run_cli(command).replace("\\", "")
    assert list_changed_files() == []


def test_a_worse_system_fails(run_cli):
    create_run(run_cli, "answer_incorrectly")
    assert json.loads(run_cli("gate runs/new --json", exit_code=1))["comparison"]["regressed"] == 27


def test_report_history_and_promotion(run_cli):
    create_run(run_cli, "answer")
    page = Path(run_cli("report runs/new").strip())
    assert "79.2% to 77.1%" in page.read_text()
    assert json.loads(page.with_name("decision.json").read_text())["verdict"] == "pass"
    lineup = json.loads(run_cli("compare baselines/001 runs/shipped runs/new --json"))
    assert [(run["both_pass"], run["both_fail"]) for run in lineup["runs"]] == [(37, 11), (37, 11)]
    history = json.loads(run_cli("history --json"))
    assert ([run["run"] for run in history["runs"]], history["skipped"]) == (["shipped", "references", "new"], {})
    assert list_changed_files() == []
    run_cli("baseline promote runs/new --reason upgraded")
    entry = et.baselines().log[-1]
    assert (entry["comparability_lost"], entry["change"]["delta"]) == ([], 0)
    assert et.compare("runs/new").measurement_change is None


@pytest.mark.parametrize("run", ["", "runs/shipped", "runs/shipped/v1"])
def test_verify_names_the_updated_scorers(run_cli, run):
    output = run_cli(f"verify {run}")
    assert "code: scorer updated from code|v:1" in output and "json: scorer updated from json|v:1" in output
    assert "contains: scorer updated from contains|v:1|norm:1" in output
    assert "check_length" in json.loads(run_cli(f"verify {run} --json"))["rederived"]
    assert list_changed_files() == []


def test_stored_scores_open_unchanged(run_cli):
    stored_report = json.loads(Path("baselines/001/v1/report.json").read_text())
    report = et.load("baselines/001").report
    assert (report["micro"]["passed"], report["scorer_version"]) == (38, stored_report["scorer_version"])
    for name, entry in stored_report["scorers"].items():
        assert {key: report["scorers"][name][key] for key in entry} == entry


def test_verify_reports_outcomes_that_were_stored_as_unchecked(run_cli):
    assert "Outcome rules updated: 2 answers" in run_cli("verify runs/references")
    assert et.load("runs/references").failures["id"].to_list() == ["reference-1", "reference-2", "refuse-1"]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("references/v1/report.json", '"unchecked": 4', '"unchecked": 2'),
        ("references/v1/report.json", '"rate": 0.5', '"rate": 0.75'),
        ("references/v1/failures.jsonl", "refuse-1", "refuse-0"),
        ("references/raw_outputs.jsonl", "30 days", "31 days"),
        ("shipped/v2/report.json", '"passed": 38', '"passed": 39'),
        ("shipped/v2/scoring.json", "json|v:1", "json|v:0"),
    ],
)
def test_verify_detects_edits(run_cli, path, old, new):
    file = Path("runs", path)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    assert Path(path).name.replace("scoring", "report") in run_cli(f"verify runs/{Path(path).parts[0]}", exit_code=1)
