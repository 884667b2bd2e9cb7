import json

import polars as pl
import pytest

import evaltools as et
from evaltools.comparison.comparison import compare
from evaltools.gating.decision import gate
from evaltools.importers import import_run
from evaltools.scoring.verification import verify


def test_flips_and_a_gate_on_two_logs(inspect_log, tmp_path):
    pairs = [("C", "C")] * 420 + [("C", "I")] * 28 + [("I", "C")] * 12 + [("I", "I")] * 40
    for name, values in zip(("old", "new"), zip(*pairs, strict=True), strict=True):
        import_run(inspect_log(values, model=name, run_id=name), tmp_path / name)
    comparison = compare(tmp_path / "old", tmp_path / "new")
    assert (comparison.report["regressed"], comparison.report["fixed"]) == (28, 12)
    assert comparison.report["p_value"] == pytest.approx(0.016589, abs=1e-6)
    assert gate(comparison).verdict == "fail"


def test_rescoring_or_importing_again_changes_nothing(logs, tmp_path):
    directory = tmp_path / "run"
    scored = import_run(logs / "capitals.eval", directory)
    assert scored.report["scorers"]["inspect/match"]["rederived"] is False
    assert et.score(directory).report == et.load(directory).report == import_run(logs / "capitals.eval").report
    assert et.score(directory).save() == import_run(logs / "capitals.eval", directory).directory == directory / "v1"
    assert verify(directory)


def test_builtin_scorers_run_beside_imported_scores(inspect_log, tmp_path):
    log, directory = inspect_log(["C", "I"]), tmp_path / "run"
    import_run(log, directory)
    assert et.score(directory, scorers=["exact_match"]).save().name == "v2"
    report = et.score(directory).report
    assert {name: entry["mean"] for name, entry in report["scorers"].items()} == {"exact_match": 1, "inspect/s": 0.5}
    assert report == import_run(log, scorers="exact_match").report


@pytest.mark.parametrize("saved", [True, False])
def test_label_change_invalidates_imported_score(inspect_log, tmp_path, saved):
    scored = import_run(inspect_log(["C", "C"]), tmp_path / "run" if saved else None)
    repeated = et.score(scored.cases.with_columns(reference=pl.Series(["yes", "no"])), scored)
    assert repeated.verdicts["outcome"].to_list() == ["pass", "unscored"]
    assert "import the run again" in repeated.scores["reason"][1]


def test_unsaved_import_requires_a_directory(inspect_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored = import_run(inspect_log(["C"]))
    with pytest.raises(et.InputError, match="name the folder"):
        scored.save()
    assert et.load(scored.save("run")).manifest["imported"]["tool"] == "inspect"


def test_other_results_never_overwrite_a_run(inspect_log, tmp_path):
    import_run(inspect_log(["C"]), tmp_path / "run")
    with pytest.raises(et.InputError, match="never overwritten"):
        import_run(inspect_log(["I"]), tmp_path / "run")


def test_user_cases_add_columns_in_a_new_version(inspect_log, tmp_path):
    log, directory = inspect_log(["C", "I"]), tmp_path / "run"
    import_run(log, directory)
    import_run(log, directory, cases=[{"n": n, "capability": c} for n, c in enumerate("abb", 1)], columns={"n": "id"})
    for scored in (et.load(directory), et.score(directory)):
        assert scored.verdicts.select("capability", "outcome").rows() == [
            ("a", "pass"),
            ("b", "fail"),
            ("b", "missing"),
        ]
    with pytest.raises(et.InputError, match=r'reference "no", but the scores in .* were given for "yes"'):
        import_run(log, cases=[{"id": 1, "reference": "no"}, {"id": 2}])


@pytest.mark.parametrize("checks", [{"s": 0.8}, "s>=0.8", ["inspect/s >= 0.8"]])
def test_threshold_makes_a_check(inspect_log, checks):
    scored = import_run(inspect_log([0.8, 0.79], ["mean"]), checks=checks)
    assert scored.verdicts["outcome"].to_list() == ["pass", "fail"]


def test_gate_rejects_imported_overlap_as_only_check(logs):
    scored = import_run(logs / "capitals.eval", checks="f1>=0.5")
    with pytest.raises(et.InputError, match="inspect/f1"):
        gate(compare(scored, scored))


def test_no_secret_is_stored(inspect_log, tmp_path):
    failed = {"scores": {}, "error": {"message": "401 for https://u:HUSH@h/v1?key=HUSH with sk-HUSHHUSHHUSH"}}
    log = inspect_log(
        ["C", failed],
        options={"model": {"model": "grader", "model_args": {"k": "HUSH"}, "api_key": "HUSH"}},
        model_args={"api_key": "HUSH"},
        model_base_url="https://u:HUSH@h",
        model_generate_config={"max_tokens": 5, "extra_headers": {"x": "HUSH"}},
        revision={"origin": "https://HUSH@h/repo.git", "commit": "abc"},
    )
    assert import_run(log, tmp_path / "run").manifest["sampling"] == {"max_tokens": 5}
    texts = [path.read_text() for path in (tmp_path / "run").rglob("*.json*")]
    assert len(texts) >= 5 and not any("HUSH" in text for text in texts)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", {}, "is empty"),
        ('{"eval": {', {}, "line 1: not valid JSON"),
        ('{"custom_id": "a", "error": "x"}\n{"cus', {}, "line 2: not valid JSON"),
        (
            '{"id": "a", "output": "b"}',
            {},
            "not a result file of inspect, lm-eval, promptfoo, openai-batch or anthropic-batch",
        ),
        ("[1, 2]", {}, "not a result file"),
        ('{"id": "a"}', {"format": "promptfoo"}, "not a promptfoo result"),
        ('{"eval": {}}', {"format": "lm_eval"}, "is a file of inspect, not of lm-eval"),
        ('{"eval": {}}', {"format": "inspekt"}, 'did you mean "inspect"'),
        ('{"custom_id": "a", "error": "x"}', {"select": "b"}, "omit select"),
        ('{"custom_id": "a", "error": "x"}', {"checks": "f1"}, 'unknown score in checks, "f1"'),
    ],
)
def test_bad_input(tmp_path, content, arguments, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(et.InputError, match=message):
        import_run(tmp_path / "file", tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_the_manifest_is_strict_json(inspect_log, write, tmp_path):
    scores = [{"name": "s", "metrics": {"stderr": {"value": float("nan")}}}]
    log = json.loads(inspect_log(["C"]).read_text()) | {"results": {"scores": scores}}
    assert import_run(write(log), tmp_path / "run").manifest["imported"]["reported"] == {"s": {"stderr": None}}
