"""Runs stored with one version of a built-in scorer are compared and verified under another."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.scorers.registry import get_builtin_scorers
from evaltools.scoring import selection, upgrade
from evaltools.scoring.upgrade import upgrade_scorer_versions
from evaltools.text import normalization
from tests.makers import get_outcomes, make_cases, read_directory_files

CASE_COUNT = 300


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def update_contains(monkeypatch, version=99):
    """Install a version of `contains` that also fails any output with the word "not"."""
    scorer_class = get_builtin_scorers()["contains"]
    score_batch = scorer_class.score_batch

    def score_strictly(self, batch):
        passed = score_batch(self, batch)["passed"] & ~batch.get_result_column("output").str.contains("not")
        return pl.DataFrame({"value": passed.cast(pl.Float64), "passed": passed})

    monkeypatch.setattr(scorer_class, "version", version)
    monkeypatch.setattr(scorer_class, "score_batch", score_strictly)


def score_outputs(negated_count=0, wrong_count=0, scorers=None, case_count=CASE_COUNT):
    """The first `negated_count` outputs fail only the updated `contains`; the last `wrong_count` fail both versions."""
    texts = ["not yes"] * negated_count + ["yes"] * (case_count - negated_count - wrong_count) + ["no"] * wrong_count
    return et.score(make_cases(case_count), [{"id": f"c{i}", "output": text} for i, text in enumerate(texts)], scorers)


def edit_json(path, edit):
    content = json.loads(Path(path).read_text())
    edit(content)
    Path(path).write_text(json.dumps(content))


def check_case_id(case, result):
    return case["id"] != "c299"


def test_equal_signatures_build_no_scorer(monkeypatch):
    baseline, candidate = score_outputs(), score_outputs(wrong_count=1)
    update_contains(monkeypatch)
    monkeypatch.setattr(upgrade, "selection", None)
    assert upgrade_scorer_versions(baseline, candidate) == (baseline, candidate, None)


@pytest.mark.parametrize("scorers", [None, ["contains"], [{"name": "contains", "label": "phrases"}]])
def test_gate_uses_rescored_baseline(monkeypatch, tmp_path, scorers):
    et.promote(score_outputs(negated_count=60, scorers=scorers), "first")
    update_contains(monkeypatch)
    score_outputs(negated_count=60, scorers=scorers).save("same")
    score_outputs(negated_count=60, wrong_count=30, scorers=scorers).save("worse")
    stored_files = read_directory_files(tmp_path)
    comparison = et.compare("same")
    assert (comparison.report["baseline_rate"], comparison.report["delta"]) == (0.8, 0)
    measurement = comparison.report["measurement_change"]
    assert (measurement["baseline_rate"], measurement["candidate_rate"], measurement["regressed"]) == (1, 0.8, 60)
    assert (main(["gate", "same", "--strict"]), main(["gate", "worse"])) == (0, 1)
    assert et.compare("worse").report["regressed"] == 30
    assert et.load("baselines/001").report["micro"]["passed"] == CASE_COUNT
    assert read_directory_files(tmp_path) == stored_files


def test_outdated_candidate_is_rescored_including_excluded_cases(monkeypatch):
    candidate = score_outputs(negated_count=CASE_COUNT)
    update_contains(monkeypatch)
    comparison = et.compare(score_outputs(case_count=100), candidate, common=True)
    assert (comparison.report["regressed"], comparison.measurement_change) == (100, None)
    assert comparison.candidate.parent.report["micro"]["passed"] == 0


def test_upgrade_preserves_sample_subset(monkeypatch):
    outputs = [{"id": f"c{i}", "sample": j, "output": "not yes" if j else "yes"} for i in range(2) for j in range(2)]
    subset = et.score(make_cases(2), outputs).select_rows(pl.Series([False, True, True, True]))
    update_contains(monkeypatch)
    upgraded, _, stored = upgrade_scorer_versions(subset, score_outputs())
    assert stored is subset
    assert upgraded.verdicts.select("id", "sample", "outcome").rows() == [
        ("c0", 1, "fail"),
        ("c1", 0, "pass"),
        ("c1", 1, "fail"),
    ]


def test_two_outdated_runs_and_a_newer_baseline_use_the_installed_version(monkeypatch):
    with monkeypatch.context() as patch:
        update_contains(patch, version=98)
        newer_baseline = score_outputs(negated_count=10)
    with monkeypatch.context() as patch:
        update_contains(patch, version=99)
        newer_candidate = score_outputs(negated_count=20)
    for candidate in (newer_candidate, score_outputs(negated_count=20)):
        report = et.compare(newer_baseline, candidate).report
        assert (report["baseline_rate"], report["candidate_rate"], report["measurement_change"]["fixed"]) == (1, 1, 10)


def test_functions_keep_their_stored_scores(monkeypatch):
    score_outputs(negated_count=1, scorers=["defaults", check_case_id]).save("old")
    update_contains(monkeypatch)
    baseline = et.compare("old", score_outputs(scorers=["defaults", check_case_id])).baseline
    assert [name for name, outcome in get_outcomes(baseline).items() if outcome == "fail"] == ["c0", "c299"]


def test_normalizer_update_triggers_rescoring(monkeypatch):
    score_outputs().save("old")
    monkeypatch.setattr(normalization, "NORMALIZATION_VERSION", normalization.NORMALIZATION_VERSION + 1)
    assert et.compare("old", score_outputs()).report["measurement_change"]["both_pass"] == CASE_COUNT


def test_setting_added_later_takes_its_default():
    candidate = score_outputs(scorers=[{"name": "json", "schema": True}])
    (spec,) = candidate.specs
    older_spec = replace(spec, params={"schema": True}, signature=spec.signature.replace("|fences:false", ""))
    assert spec.signature != older_spec.signature
    assert et.compare(replace(candidate, specs=(older_spec,)), candidate).baseline.specs[0].signature == spec.signature


@pytest.mark.parametrize("scorers", [["contains(threshold=0.5)"], ["contains", "regex(pattern='yes')"]])
def test_different_settings_and_scorers_are_rejected(monkeypatch, scorers):
    baseline = score_outputs(scorers=["contains"])
    update_contains(monkeypatch)
    with pytest.raises(et.InputError, match="not comparable"):
        et.compare(baseline, score_outputs(scorers=scorers))


def test_new_default_scorer_runs_on_baseline(monkeypatch):
    cases, outputs = make_cases(2, must_not_contain=lambda i: "oops"), [{"id": "c0", "output": "yes oops"}]
    outputs.append({"id": "c1", "output": "yes"})
    with monkeypatch.context() as patch:
        patch.setattr(selection, "_DEFAULT_CHECKS", ("contains",))
        baseline = et.score(cases, outputs)
    report = et.compare(baseline, et.score(cases, outputs)).report
    assert (report["both_fail"], report["regressed"], report["measurement_change"]["regressed"]) == (1, 0, 1)


def test_unavailable_dependency_blocks_check_but_not_diagnostic(monkeypatch):
    def raise_missing_extra(self, batch):
        raise et.InputError("install evaltools[models]")

    diagnostic = ["regex(pattern='yes')", "contains(diagnostic=True)"]
    baselines = score_outputs(), score_outputs(scorers=diagnostic)
    update_contains(monkeypatch)
    candidates = score_outputs(), score_outputs(scorers=diagnostic)
    monkeypatch.setattr(get_builtin_scorers()["contains"], "score_batch", raise_missing_extra)
    with pytest.raises(et.InputError, match=r"the baseline was scored by contains\|v:.*install evaltools\[models\]"):
        et.compare(baselines[0], candidates[0])
    assert et.compare(baselines[1], candidates[1]).report["left_out"] == {"scorers": ["contains"]}


def test_setting_from_newer_version_loads_but_blocks_comparison():
    def add_setting(scoring):
        scoring["scorers"][0]["params"]["stemming"] = True
        scoring["scorers"][0]["signature"] += "|stemming:true"

    edit_json(score_outputs(scorers=["contains"]).save("newer") / "scoring.json", add_setting)
    assert et.load("newer").report["micro"]["passed"] == CASE_COUNT
    with pytest.raises(et.InputError, match=r"unknown setting.*stemming.*upgrade evaltools"):
        et.compare("newer", score_outputs(scorers=["contains"]))


def test_stored_run_never_disables_sandbox(monkeypatch):
    cases, outputs = [{"id": "a", "tests": "assert f() == 1"}], [{"id": "a", "output": "def f():\n    return 1"}]
    baseline = et.score(cases, outputs, ["code(trusted=True)"])
    monkeypatch.setattr(get_builtin_scorers()["code"], "version", 99)
    candidate = et.score(cases, outputs, ["code(trusted=True)"])
    with pytest.raises(et.InputError, match="--attribute"):
        et.compare(baseline, candidate)
    assert et.attribute(baseline, candidate).system.report["both_pass"] == 1


def test_compare_many_measures_every_run_with_one_version(monkeypatch):
    baseline, outdated = score_outputs(negated_count=30), score_outputs(negated_count=90)
    update_contains(monkeypatch)
    multi_comparison = et.compare_many(baseline, {"outdated": outdated, "current": score_outputs()})
    assert multi_comparison.table.select("run", "baseline_rate", "candidate_rate").rows() == [
        ("current", 0.9, 1),
        ("outdated", 0.9, 0.7),
    ]
    assert multi_comparison.baseline.report["micro"]["rate"] == 0.9
    assert multi_comparison.report["measurement_change"]["regressed"] == 30
    assert "100.0% to 90.0%" in repr(multi_comparison)


def test_verify_reports_the_update_and_still_detects_edits(monkeypatch, capsys):
    version = score_outputs(negated_count=60).save("run")
    stored_signature = et.load("run").specs[0].signature
    update_contains(monkeypatch)
    assert main(["verify", "run"]) == 0
    assert f"contains: scorer updated from {stored_signature} to contains|v:99" in capsys.readouterr().out
    assert [update["scorer"] for update in et.verify("run").report["updated_scorers"]] == ["contains"]
    edit_json(version / "report.json", lambda report: report["scorers"]["contains"].update(mean=0.5))
    assert et.verify("run").problems == ["v1/report.json: scorers.contains.mean is 0.5, but the scores give 1.0"]


def test_verify_accepts_other_corpus_metrics_only_from_updated_scorer(monkeypatch):
    et.score([{"id": "a", "reference": "a b c d", "output": "a b c d"}], scorers=["chrf"]).save("run")
    monkeypatch.setattr(
        get_builtin_scorers()["chrf"], "aggregate_counts", lambda self, totals, applicable_count: {"corpus": 0.0}
    )
    assert not et.verify("run")
    monkeypatch.setattr(get_builtin_scorers()["chrf"], "version", 99)
    assert et.verify("run")


def test_verify_accepts_another_version_of_sacrebleu():
    def replace_in_signature(old, new):
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))

    path = et.score([{"id": "a", "reference": "a b", "output": "a b"}], scorers=["bleu"]).save("run") / "report.json"
    replace_in_signature("|version:", "|version:0.")
    assert et.verify("run")
    replace_in_signature("tok:13a", "tok:none")
    assert not et.verify("run")


def test_verify_keeps_the_citation_pattern_of_an_updated_scorer(monkeypatch):
    cases = [{"id": "a", "reference": "Paris", "expected_sources": ["doc1"], "output": "Paris <<doc1>>"}]
    scored = et.score(cases, scorers=["token_f1(threshold=1)", {"name": "citation_format", "pattern": r"<<(\w+)>>"}])
    assert get_outcomes(scored) == {"a": "pass"}
    scored.save("run")
    monkeypatch.setattr(get_builtin_scorers()["citation_format"], "version", 99)
    assert et.verify("run").problems == []


def test_rejected_stored_setting_still_loads_and_verifies():
    def store_example_as_schema(scoring):
        scoring["scorers"][0]["params"]["schema"] = {"name": "string"}

    version = et.score([{"id": "a", "output": "42"}], scorers=[{"name": "json", "schema": True}]).save("run")
    edit_json(version / "scoring.json", store_example_as_schema)
    assert et.load("run").report["micro"]["passed"] == 1
    verification = et.verify("run")
    assert (verification.problems, verification.not_rederived) == ([], ["json"])


def test_rejected_stored_case_is_unscored_or_excluded(monkeypatch):
    def score_schemas(first_schema):
        schemas = [first_schema, {"type": "integer"}]
        return et.score([{"id": f"c{i}", "json_schema": schema, "output": "42"} for i, schema in enumerate(schemas)])

    with monkeypatch.context() as patch:
        patch.setattr(get_builtin_scorers()["json"], "version", 0)
        baseline = score_schemas({"name": "string"})
    assert et.compare(baseline, score_schemas({"name": "string"})).report["unscored"] == 1
    report = et.compare(baseline, score_schemas({"type": "number"}), common=True).report
    assert (report["both_pass"], report["unscored"], report["left_out"]["changed"]) == (1, 0, ["c0"])


def test_verify_accepts_a_stored_reason_that_is_now_redacted(monkeypatch):
    def check_remotely(case, result):
        raise RuntimeError("rejected plaintext-credential-0123456789")

    path = score_outputs(scorers=[check_remotely], case_count=1).save("run") / "failures.jsonl"
    monkeypatch.setenv("SERVICE_API_KEY", "plaintext-credential-0123456789")
    assert "plaintext" in path.read_text() and "plaintext" not in et.load("run").scores["reason"][0]
    assert et.verify("run").problems == []
    path.write_text(path.read_text().replace("rejected", "accepted"))
    assert not et.verify("run")
