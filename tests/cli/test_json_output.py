"""`--json` prints only JSON."""

import json
import sys

from evaltools.cli import main
from tests.makers import write_jsonl


def test_json_output_is_valid_when_scorer_prints_or_exits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "noisy_scorer.py").write_text("import sys\nprint('hello')\ndef f(case, result): sys.exit(0)")
    write_jsonl(tmp_path / "t.jsonl", [{"output": "x"}])
    assert main(["score", "t.jsonl", "--to", "run", "--scorer", "noisy_scorer:f", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outcomes"]["unscored"] == 1
