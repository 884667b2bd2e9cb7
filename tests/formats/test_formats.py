"""What a released version stored loads without loss."""

import json
import shutil
from pathlib import Path

import pytest

import evaltools as et
from tests.formats import makers


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "1", tmp_path / "1"))


@pytest.mark.parametrize("version", ["generated/v1", "table/v1", "table/v2", "baselines/001/v1"])
def test_each_version_gives_its_stored_report(version):
    assert et.verify(version).problems == []
    assert et.load(version).report["micro"] == pytest.approx(
        json.loads(Path(version, "report.json").read_text())["micro"]
    )


def test_runs_keep_their_answers_and_scores():
    run = et.generate(makers.CASES, makers.bot, to="generated", samples=2, resume=True)
    assert (run.attempts.height, run.outputs["reasoning"].count()) == (12, 2)
    again = et.score("table")
    assert again.report["micro"]["passed"] == 5
    assert {"short", "faithfulness", "bleu"} <= set(again.scores["scorer"])


def test_baseline_and_flip_annotations_load():
    assert et.baselines().log[0]["reason"] == "The first baseline"
    comparison = et.compare("table/v1")
    assert comparison.flips.select("id", "change").rows() == [("q0", "regressed"), ("q1", "fixed")]
    assert et.explore(comparison, marks="marks.jsonl").marked.select("id", "mark").rows() == [("q0", "bad label")]


def test_judgments_labels_and_votes():
    judged = et.judge(makers.CASES, et.load("table").outputs, makers.make_judge(), to="judged", resume=True)
    assert (judged.spend.requests, judged.table["label"].to_list()) == (0, ["YES"] * 6)
    assert et.calibrate_judge(judged).disagreements["id"].to_list() == ["q0"]
    assert sorted(makers.make_arena(None).votes("votes.jsonl")["winner"])[-1] == "tie"
    assert makers.make_arena(None).votes("votes.jsonl").height == 2
