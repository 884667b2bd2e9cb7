import json
import sys
from pathlib import Path

import polars as pl
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.judges.annotation_store import AnnotationStore
from evaltools.runs import jsonl
from tests.makers import make_cases, make_outputs, read_directory_files, write_jsonl


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pl.DataFrame(make_cases(30)).write_csv("cases.csv")
    write_jsonl(Path("outputs.jsonl"), make_outputs([i >= 10 for i in range(30)]))
    write_jsonl(Path("corpus.jsonl"), [{"id": "d1", "text": "a document"}])
    Path("prompt.md").write_text("{input}")
    Path("output_path_bot.py").write_text("def answer(case):\n    return 'yes'\n")
    Path("eval.toml").write_text(
        'cases = "cases.csv"\n[systems.bot]\nfunction = "output_path_bot:answer"\n'
        '[systems.other]\nprompt_file = "prompt.md"\n[judges.grounded]\ndocuments = "corpus.jsonl"\n'
    )
    et.score("cases.csv", make_outputs([True] * 30)).save("a")
    et.score("cases.csv", "outputs.jsonl").save("b")
    et.promote("a", "first")
    AnnotationStore("judgments/grounded/labels.jsonl").add_annotation("label:grounded", "c1#0", "YES")
    Path("symlink.csv").symlink_to("cases.csv")
    Path("run_symlink").symlink_to("a/v1")
    Path("hard_link.jsonl").hardlink_to("b/v1/failures.jsonl")
    return tmp_path


def run_command(line):
    return main(line.split())


COMMANDS = [
    "score cases.csv outputs.jsonl --to new --failures",
    "score b --failures",
    "compare a b --flips",
    "gate a b --markdown",
    "gate a b --junit",
]
STORED_PATHS = [
    "a/raw_outputs.jsonl",
    "a/cases.parquet",
    "b/v1/failures.jsonl",
    "run_symlink/scores.parquet",
    "hard_link.jsonl",
    "baselines/log.jsonl",
    "baselines/001/cases.jsonl",
    "baselines/001/new.csv",
    "judgments/grounded/labels.jsonl",
    "corpus.jsonl",
]
INPUT_PATHS = ["cases.csv", "a/../cases.csv", "symlink.csv", "outputs.jsonl", "eval.toml", "prompt.md"]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_option_modifies_an_input_or_stored_file(project, capsys, command):
    expected = read_directory_files(project)
    for path in [*STORED_PATHS, *INPUT_PATHS, "output_path_bot.py", project / "cases.csv"]:
        assert run_command(f"{command} {path}") == 2, path
        assert f"{path}: " in capsys.readouterr().err
    assert read_directory_files(project) == expected


def test_a_suite_that_no_argument_or_config_names_is_not_replaced(project):
    Path("eval.toml").unlink()
    expected = read_directory_files(project)
    assert [run_command(f"{command} cases.csv") for command in COMMANDS] == [2] * len(COMMANDS)
    with pytest.raises(et.InputError, match="neither failures nor flips"):
        et.write_table(et.load("b").failures, "cases.csv")
    assert read_directory_files(project) == expected


@pytest.mark.parametrize(
    "command",
    [
        "score cases.csv outputs.jsonl --to new --failures new/raw_outputs.jsonl",
        "score cases.csv outputs.jsonl --to new --failures failures.txt",
        "score cases.csv outputs.jsonl --to a/v2",
        "score cases.csv outputs.jsonl --to baselines/002",
        "score cases.csv outputs.jsonl --to cases.csv",
        "run bot --to baselines/001/nested",
        "report --notebook slice --to a/v1",
        "rank outputs.jsonl --report baselines/001",
        "gate a b --markdown out.txt --junit ./out.txt",
    ],
)
def test_an_invalid_output_path_is_refused_before_any_write(project, capsys, command):
    expected = read_directory_files(project)
    assert run_command(command) == 2
    assert ("both name" if "gate" in command else "cannot write") in capsys.readouterr().err
    assert read_directory_files(project) == expected


def test_python_writers_refuse_stored_files_and_allow_corrected_cases(project):
    expected, scored = read_directory_files(project), et.load("b")
    for path in STORED_PATHS:
        with pytest.raises(et.InputError, match="cannot write"):
            et.write_table(scored.cases, path)
    for frame in (scored.failures, scored.scores, scored.outputs, scored.slices()):
        with pytest.raises(et.InputError, match="would overwrite the input"):
            et.write_table(frame, "cases.csv")
    with pytest.raises(et.InputError, match="belongs to the run"):
        scored.save("a/v2")
    with pytest.raises(et.InputError, match="frozen baseline"):
        et.generate(make_cases(2), lambda case: "yes", to="baselines/001/nested")
    assert read_directory_files(project) == expected
    assert et.read_cases(et.write_table(scored.cases.head(5), "cases.csv")).height == 5


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_earlier_output_is_replaced(project, suffix):
    for run in ("a", "b", "b", "a", "b"):
        assert run_command(f"score {run} --failures b/failures.{suffix}") == 0
        assert run_command(f"compare a {run} --flips flips.{suffix}") == 0
    assert et.read_cases(f"b/failures.{suffix}").height == et.read_cases(f"flips.{suffix}").height == 10


def test_markdown_is_appended_and_junit_is_replaced(project):
    Path("summary").write_bytes(b"| earlier step |")
    for _ in range(2):
        assert run_command("gate a b --markdown summary --junit gate.xml") == 1
    summary = Path("summary").read_text()
    assert summary.startswith("| earlier step |\n\n") and summary.count("**FAIL:**") == 2
    assert Path("gate.xml").read_text().count("<?xml") == 1


def test_an_io_error_does_not_exit_with_the_code_of_a_failed_gate(project, monkeypatch, capsys):
    assert run_command("gate a a --markdown cases.csv/summary.md") == 2
    assert run_command("gate a b --junit cases.csv/gate.xml") == 2

    def raise_write_error(*arguments):
        raise jsonl.WriteAborted("cannot write: No space left on device")

    monkeypatch.setattr("evaltools.systems.generation.open_jsonl_appender", raise_write_error)
    assert run_command("run bot") == 2
    assert "No space left" in capsys.readouterr().err


@pytest.mark.parametrize("error", [KeyError("?key=swordfish"), SystemExit(1), pl.exceptions.PanicException("panic")])
def test_an_unexpected_error_exits_with_4(project, monkeypatch, capsys, error):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr(et, "gate", raise_error)
    assert run_command("gate a b") == 4
    message = capsys.readouterr().err
    assert "Traceback" in message and "swordfish" not in message


def test_force_promotes_a_run_with_many_errors(project):
    et.score("cases.csv", make_outputs([True] * 30, status=lambda i: "error" if i % 2 else "ok")).save("errors")
    assert run_command("baseline promote errors --reason outage") == 2
    assert run_command("baseline promote errors --reason outage --force") == 0
    assert json.loads(Path("baselines/log.jsonl").read_text().splitlines()[-1])["reason"] == "outage"
