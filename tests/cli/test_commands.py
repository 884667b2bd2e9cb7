import json
import subprocess
import sys
from pathlib import Path

import pytest

from evaltools.cli import main
from tests.makers import make_cases, make_outputs, make_scored_pair, write_jsonl


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *extra_arguments, code=0):
        exit_code = main([*line.split(), *map(str, extra_arguments)])
        captured = capsys.readouterr()
        assert exit_code == code, captured.err
        return captured

    return run


def test_score_compare_gate_and_their_exit_codes(cli):
    write_jsonl(Path("cases.jsonl"), make_cases(30))
    for name, failing in (("a", 0), ("b", 10)):
        write_jsonl(Path(f"{name}.jsonl"), make_outputs([i >= failing for i in range(30)]))
        report = json.loads(cli(f"score cases.jsonl {name}.jsonl --to {name} --json").out)
        assert report == json.loads(Path(name, "v1/report.json").read_text())
    assert json.loads(cli("compare a b --json").out)["regressed"] == 10
    assert json.loads(cli("gate a b --json --markdown pr.md --junit out/gate.xml", code=1).out)["verdict"] == "fail"
    assert "**FAIL:**" in Path("pr.md").read_text() and "<failure" in Path("out/gate.xml").read_text()
    assert cli("gate a a").out.startswith("INCONCLUSIVE")
    cli("gate a a --strict", code=3)
    assert cli("gate b a").out.startswith("PASS")
    assert "Worse than the baseline: b" in cli("compare a a b").out
    assert "the gate catches" in cli("power a b").out
    assert "2 runs" in cli("history .").out


@pytest.mark.parametrize(
    ("cases", "outputs", "extra_arguments", "message"),
    [
        ('{"id": "a"}\n{"id": "a"}', '{"id": "a", "output": ""}', "", "c.jsonl line 2: duplicate id"),
        ('{"id": "a"}', '{"id": "b", "output": ""}', "", 'o.jsonl line 1: id "b" is not in c.jsonl'),
        ('{"id": "a"}', '{"id": "a", "text": ""}', "", 'no "output" column'),
        ('{"id": "a"}', '{"id": "a", "outp', "", "o.jsonl line 1: not valid JSON"),
        ("", '{"id": "a", "output": ""}', "", "c.jsonl is empty"),
        ('{"id": "a"}', '{"id": "a", "output": ""}', "--scorer numerc", 'did you mean "numeric"'),
        ('{"id": "a"}', '{"id": "a", "output": ""}', "--scorer nowhere:f", "cannot import nowhere"),
        ('{"id": "a"}', '{"id": "a", "output": ""}', "--config none.toml", "cannot read none.toml"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_files(cli, cases, outputs, extra_arguments, message):
    Path("c.jsonl").write_text(cases)
    Path("o.jsonl").write_text(outputs)
    captured = cli(f"score c.jsonl o.jsonl --to run {extra_arguments}", code=2)
    assert (captured.out, captured.err.count("\n")) == ("", 1)
    assert message in captured.err
    assert not Path("run").exists()


def test_user_project_from_run_to_baseline(cli):
    write_jsonl(Path("cases.jsonl"), make_cases(4, input=lambda i: f"q{i}"))
    Path("own_bot.py").write_text(
        "def old(case): return 'yes'\n"
        "def new(case): return 'no' if case['input'] == 'q0' else 'yes'\n"
        "def short(case, result): return len(result['output']) < 9\n"
    )
    Path("eval.toml").write_text(
        'cases = "cases.jsonl"\nscorers = ["defaults", "own_bot:short", {name = "regex", pattern = "."}]\n'
        '[systems.old]\nfunction = "own_bot:old"\n[gate]\nmust_pass = ["c0"]\n'
    )
    cli("run old")
    assert "resume" in cli("run old", code=2).err
    cli("run old --resume")
    cli("run own_bot:new")
    assert "needs a reason" in cli("baseline promote runs/old", code=2).err
    cli("baseline promote runs/old --reason", "first release")
    assert "first release" in cli("baseline log").out
    assert json.loads(cli("verify --json").out)["rederived"] == ["contains", "regex", "short"]
    assert "must pass did not: c0" in cli("gate runs/new", code=1).out

    write_jsonl(
        Path("cases.jsonl"), make_cases(4, input=lambda i: f"q{i}", must_contain=lambda i: "yes" if i else "no")
    )
    assert json.loads(cli("score runs/new --json").out)["micro"]["passed"] == 4
    assert "--attribute" in cli("compare runs/new", code=2).err
    split = json.loads(cli("compare runs/new --attribute --json").out)
    assert (split["measurement"]["regressed"], split["system"]["fixed"]) == (1, 1)

    Path("baselines/001/raw_outputs.jsonl").write_text("")
    assert "has been edited" in cli("verify", code=1).out


def test_rescore_of_foreign_run_keeps_stored_scorers(cli):
    cli("init")
    write_jsonl(Path("math.jsonl"), [{"reference": "4", "output": "It is 4"}])
    cli("score math.jsonl --to runs/math --scorer numeric")
    assert list(json.loads(cli("score runs/math --json").out)["scorers"]) == ["numeric"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("case = 'x'", 'did you mean "cases"'), ("[gate]\nmargin = '2%'", "must be a number"), ("cases = “x”", "line 1")],
)
def test_config_error_names_the_key(cli, text, message):
    make_scored_pair(1, 0, 0, 0)[0].save("a")
    Path("eval.toml").write_text(text, encoding="utf-8")
    assert message in cli("gate a a", code=2).err


def test_init_overwrites_nothing(cli):
    Path("eval.toml").write_text("# mine")
    assert "would be overwritten" in cli("init", code=2).err
    assert [path.name for path in Path().iterdir()] == ["eval.toml"]


def test_heavy_libraries_load_on_first_use():
    code = (
        "import sys, evaltools as et; assert 'polars' not in sys.modules; "
        "repr(et.score([{'reference': 'a', 'must_contain': 'a', 'output': 'a'}])); "
        "heavy = {'altair', 'scipy', 'rouge_score', 'nltk', 'openai', 'anthropic', 'torch', 'papermill'}; "
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
