"""Resolving tables, paths, runs and scores to cases and outputs."""

import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.scoring.sources import resolve_source
from tests.makers import get_outcomes, make_cases, make_outputs, make_scored, write_jsonl


def test_run_is_never_joined_to_cases_by_position(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"q{i}", "reference": str(i)} for i in range(3)]
    et.score([row | {"output": row["reference"]} for row in rows], scorers=["numeric"]).save("run")
    with pytest.raises(et.InputError, match="never on position"):
        et.score(rows[1:], "run")
    write_jsonl(tmp_path / "other.jsonl", [{"id": i, "input": "?", "reference": "99"} for i in (1, 2, 3)])
    (tmp_path / "eval.toml").write_text('cases = "other.jsonl"')
    assert main(["score", "run"]) == 0
    assert et.load("run").report["micro"]["passed"] == 3


def test_every_stored_source_resolves_to_corrected_cases(tmp_path):
    original = make_scored([True, False]).save(tmp_path)
    corrected = et.score(make_cases(2, must_contain=lambda i: "no"), tmp_path)
    for source in (corrected, corrected.save(), tmp_path, str(tmp_path), et.open_run(tmp_path)):
        resolved = resolve_source(source)
        assert resolved.cases["must_contain"].to_list() == ["no", "no"]
        assert resolved.outputs["output"].to_list() == ["yes", "no"]
        assert resolved.run.directory == tmp_path
        assert get_outcomes(resolved.scored) == {"c0": "fail", "c1": "pass"}
    assert resolve_source(original).cases["must_contain"].to_list() == ["yes", "yes"]


def test_tables_resolve_sorted_by_id_without_run():
    resolved = resolve_source(make_cases(2)[::-1], make_outputs([True, False])[::-1])
    assert resolved.cases["id"].to_list() == resolved.outputs["id"].to_list() == ["c0", "c1"]
    assert (resolved.run, resolved.scored) == (None, None)
