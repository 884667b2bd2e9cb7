import json
import shutil
import subprocess

import polars as pl
import pytest

import evaltools as et
from tests.makers import make_cases, make_outputs, make_scored, make_scored_pair


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_promote_requires_reason(tmp_path):
    with pytest.raises(et.InputError, match="needs a reason"):
        et.promote(make_scored([True]), " ")
    assert not list(tmp_path.iterdir())
    with pytest.raises(et.InputError, match="baseline promote"):
        et.compare(make_scored([True]))


def test_log_records_metrics_and_lost_comparability():
    baseline, candidate = make_scored_pair(5, 1, 3, 1)
    et.promote(baseline, "first")
    assert et.compare(candidate).report["fixed"] == 3
    et.promote(candidate, "better prompt")
    assert et.gate(candidate).comparison.flips.is_empty()
    assert et.promote(make_scored([True] * 11), "one more case").name == "003"
    first, second, third = et.baselines().log
    assert (first["previous"], second["reason"], second["comparability_lost"]) == (None, "better prompt", [])
    assert (second["previous"]["micro"]["rate"], second["shipped"]["micro"]["rate"], second["change"]["fixed"]) == (
        0.6,
        0.8,
        3,
    )
    assert (third["change"], third["comparability_lost"]) == (None, ["only the new one has the cases c10"])


def test_baseline_is_frozen_and_survives_git_autocrlf(tmp_path):
    make_scored([True, False]).save("run")
    baseline_directory = et.promote("run", "first")
    shutil.rmtree("run")
    with pytest.raises(et.InputError, match="frozen"):
        et.score(baseline_directory, scorers=["regex(pattern='y')"]).save()
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"], ["clone", "-q", ".", "clone"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    assert et.verify(tmp_path / "clone" / "baselines" / "001").report == {
        "ok": True,
        "frozen": True,
        "problems": [],
        "rederived": ["contains"],
        "not_rederived": [],
    }


@pytest.mark.parametrize(
    "name",
    [
        "raw_outputs.jsonl",
        "manifest.json",
        "cases.jsonl",
        "cases.parquet",
        "v1/report.json",
        "v1/scores.parquet",
        "SHA256SUMS",
    ],
)
@pytest.mark.parametrize("deleted", [False, True])
def test_edited_baseline_fails_verify_and_compare(name, deleted):
    path = et.promote(make_scored([True, False]), "first") / name
    path.unlink() if deleted else path.write_bytes(path.read_bytes() + b"\n")
    assert name in et.verify().problems[0]
    with pytest.raises(et.InputError):
        et.compare(make_scored([True, False]))


def test_verify_recomputes_report(tmp_path):
    version = make_scored([True, False]).save("run")
    assert et.verify("run")
    report = json.loads((version / "report.json").read_text())
    report["micro"]["rate"] = 1.0
    (version / "report.json").write_text(json.dumps(report))
    assert et.verify("run").problems == ["v1/report.json: micro.rate is 1.0, but the scores give 0.5"]
    pl.read_parquet(version / "scores.parquet").with_columns(passed=True, value=1.0).write_parquet(
        version / "scores.parquet"
    )
    assert "contains now gives other scores than the stored ones for c1" in et.verify("run").problems


def test_verify_lists_unavailable_scorers():
    def always_pass(case, result):
        return True

    et.score(make_cases(1), make_outputs([True]), ["defaults", always_pass]).save("run")
    assert et.verify("run").not_rederived == ["always_pass"]
    assert et.verify("run", [always_pass]).rederived == ["always_pass", "contains"]
