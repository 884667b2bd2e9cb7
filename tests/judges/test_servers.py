import json

import pytest

import evaltools as et
from tests.judges.scripted import (
    judge_by_wording,
    make_judge_cases,
    make_judge_outputs,
    make_judge_reply,
    score_judgments,
)
from tests.makers import read_directory_files
from tests.mock_server import MockServer

TRUTHS = [i % 2 == 0 for i in range(40)]
LABELS = [{"id": f"c{i}", "label": truth} for i, truth in enumerate(TRUTHS)]


@pytest.fixture
def servers():
    with (
        MockServer(lambda call: judge_by_wording({"input": call.prompt})) as first,
        MockServer(lambda call: make_judge_reply("YES")) as second,
    ):
        yield first, second


def make_judge(server):
    return et.judges.get("faithfulness", server.openai(base_url=f"{server.url}/v1?key=swordfish"))


def run_judge(server, directory, case_count=40, **options):
    return et.judge(
        make_judge_cases(case_count),
        make_judge_outputs(TRUTHS[:case_count]),
        make_judge(server),
        to=directory,
        **options,
    )


def test_cache_directory_rejects_other_server(servers, tmp_path):
    first, second = servers
    judgments = run_judge(first, tmp_path)
    assert score_judgments(judgments).specs[0].judge["servers"] == [f"{first.url}/v1"]
    expected = read_directory_files(tmp_path)
    for function in (et.judge, et.judges.estimate):
        with pytest.raises(et.InputError, match=f"server {first.url}/v1, and base_url is now {second.url}/v1"):
            function(make_judge_cases(40), make_judge_outputs(TRUTHS), make_judge(second), to=tmp_path)
    assert read_directory_files(tmp_path) == expected and not second.calls
    assert run_judge(first, tmp_path).spend.requests == 0


def test_moved_server_reuses_cache_after_manifest_update(servers, tmp_path):
    first, second = servers
    run_judge(first, tmp_path).add_labels(LABELS)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(first.url, second.url))
    assert et.calibrate_judge(run_judge(second, tmp_path)).report["n"] == 40
    assert not second.calls


def test_calibration_applies_to_recorded_server_or_any_if_unrecorded(servers, tmp_path):
    first, second = servers
    labels_path = tmp_path / "labels.jsonl"
    run_judge(first, tmp_path / "first", labels=labels_path).add_labels(LABELS)
    assert et.calibrate_judge(run_judge(first, tmp_path / "first", 4, labels=labels_path)).report["n"] == 40
    records = [json.loads(line) for line in labels_path.read_text().splitlines()]
    assert "swordfish" not in labels_path.read_text()
    assert et.calibrate_judge(run_judge(second, tmp_path / "second", 4, labels=labels_path)).report["n"] == 4

    for record in records:
        del record["servers"]
    labels_path.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert et.calibrate_judge(run_judge(second, tmp_path / "second", 4, labels=labels_path)).report["n"] == 40
