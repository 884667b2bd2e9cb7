import json
import shutil

import pytest

import evaltools as et
from evaltools.runs import jsonl
from evaltools.scoring import storage
from tests.makers import (
    get_outcomes,
    make_cases,
    make_outputs,
    make_scored,
    read_directory_files,
)


def is_affirmative(case, result):
    return result["output"] != "no"


def test_moved_run_directory_loads_unchanged(tmp_path):
    cases = make_cases(3, meta=lambda i: {"a": i}, input=lambda i: f"q{i}")
    outputs = make_outputs(
        [True, False], tool_calls=lambda i: [{"name": "f", "arguments": {"x": None}}], extra=lambda i: [i, {"b": 1}]
    )
    scored = et.score(cases, outputs)
    version = scored.save(tmp_path / "run")
    assert json.loads((version / "report.json").read_text()) == scored.report
    lines = [json.loads(line) for line in (version / "failures.jsonl").read_text().splitlines()]
    assert [(line["id"], line["outcome"], line["output"]) for line in lines] == [
        ("c1", "fail", "no"),
        ("c2", "missing", ""),
    ]
    assert lines[0]["scorers"] == [{"scorer": "contains", "reason": 'expected "yes"; found "no"'}]
    loaded = et.load(shutil.move(tmp_path / "run", tmp_path / "moved {x}"))
    assert loaded.report == scored.report
    assert (
        loaded.scores.equals(scored.scores)
        and loaded.outputs.equals(scored.outputs)
        and loaded.cases.equals(scored.cases)
    )


def test_save_adds_version_only_on_change(tmp_path):
    assert make_scored([True, False]).save(tmp_path).name == "v1"
    before = read_directory_files(tmp_path)
    assert make_scored([True, False]).save(tmp_path).name == et.score(tmp_path).save().name == "v1"
    assert et.score(make_cases(2, must_contain=lambda i: "no"), tmp_path).save().name == "v2"
    assert before.items() <= read_directory_files(tmp_path).items()
    assert get_outcomes(et.load(tmp_path)) == get_outcomes(et.score(tmp_path)) == {"c0": "fail", "c1": "pass"}
    assert get_outcomes(et.load(tmp_path / "v1")) == {"c0": "pass", "c1": "fail"}


def test_save_rejects_other_outputs_and_foreign_files(tmp_path):
    make_scored([True]).save(tmp_path / "run")
    with pytest.raises(et.InputError, match="already holds other outputs"):
        make_scored([False]).save(tmp_path / "run")
    for name in ("raw_outputs.jsonl", "manifest.json"):
        (tmp_path / name[:3]).mkdir()
        (tmp_path / name[:3] / name).write_text("{}")
        with pytest.raises(et.InputError, match="another directory"):
            make_scored([True]).save(tmp_path / name[:3])
        assert (tmp_path / name[:3] / name).read_text() == "{}"


def test_output_for_changed_input_is_missing(tmp_path):
    make_scored([True, True], input=lambda i: f"q{i}").save(tmp_path)
    assert get_outcomes(et.score(make_cases(2, input=lambda i: f"q{i * 2}"), tmp_path)) == {
        "c0": "pass",
        "c1": "missing",
    }


def test_rescore_preserves_scores_of_unavailable_scorer(tmp_path):
    et.score(make_cases(2), make_outputs([True, False]), [is_affirmative]).save(tmp_path)
    rescored = et.score(tmp_path)
    assert get_outcomes(rescored) == {"c0": "pass", "c1": "fail"}
    assert rescored.report["scorers"]["is_affirmative"]["rederived"] is False
    assert rescored.save().name == "v1"


def test_stored_score_is_invalidated_by_label_change(tmp_path):
    et.score(
        make_cases(2, expected=lambda i: "yes"), make_outputs([True, True]), [lambda c, r: c["expected"] == r["output"]]
    ).save(tmp_path)
    assert get_outcomes(et.score(make_cases(2, expected=lambda i: ["yes", "no"][i]), tmp_path)) == {
        "c0": "pass",
        "c1": "unscored",
    }


def test_rescore_never_imports_stored_scorer_kind(tmp_path, monkeypatch):
    version = make_scored([True]).save(tmp_path / "run")
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    scoring = json.loads((version / "scoring.json").read_text())
    scoring["scorers"][0] |= {"kind": "trap:f", "default": False}
    scoring["settings"]["defaults"] = False
    (version / "scoring.json").write_text(json.dumps(scoring))
    assert et.score(tmp_path / "run").report["scorers"]["contains"]["rederived"] is False


def test_failed_write_leaves_no_partial_version(tmp_path, monkeypatch):
    make_scored([True]).save(tmp_path)
    before, write = read_directory_files(tmp_path), storage.write_file_atomically

    def write_to_full_disk(path, data):
        if path.name == "scores.parquet":
            raise OSError("No space left on device")
        write(path, data)

    monkeypatch.setattr(storage, "write_file_atomically", write_to_full_disk)
    with pytest.raises(OSError, match="No space"):
        et.score(tmp_path, scorers=[is_affirmative]).save()
    assert read_directory_files(tmp_path) == before


def test_load_rejects_edited_outputs_and_newer_format(tmp_path):
    make_scored([False]).save(tmp_path)
    raw_outputs_path = tmp_path / "raw_outputs.jsonl"
    raw_outputs_path.write_text(raw_outputs_path.read_text().replace('"no"', '"ye"'))
    with pytest.raises(et.InputError, match="has been edited"):
        et.load(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(et.InputError, match="upgrade evaltools"):
        et.load(tmp_path)


def test_saved_outputs_round_trip_from_large_file(tmp_path, monkeypatch):
    outputs = [{"id": "c0", "output": "<think>a</think>yes\n</think>\nb", "input_hash": "mine"}]
    version = et.score(make_cases(1), outputs).save(tmp_path / "run")
    monkeypatch.setattr(jsonl, "MAX_IN_MEMORY_BYTES", 0)
    with (tmp_path / "run" / "raw_outputs.jsonl").open("ab") as file:
        file.write(b'{"id": "torn')
    assert et.verify(et.load(tmp_path / "run").save(tmp_path / "copy"))
    (version / "report.json").write_text('{"format": 1}')
    assert not et.verify(tmp_path / "run")
