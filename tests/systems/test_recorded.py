"""The committed runs match the current cases and the settings of the recording script."""

import runpy
from pathlib import Path

import pytest

import evaltools as et
from evaltools.systems.chat import ChatSystem
from evaltools.tables import hash_table

DATA = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize("name", ["baseline", "candidate"])
def test_recorded_run_is_complete_and_current(name):
    cases = et.read_cases(DATA / "golden_v1.jsonl")
    run = et.open_run(DATA / "recorded" / name)
    system = runpy.run_path(str(DATA / "recorded" / "record.py"))["system"](name)
    assert run.manifest["dataset_version"] == hash_table(cases)
    # Local.settings needs torch.
    expected = ChatSystem.settings.fget(system) | {"temperature": 0, "revision": system.revision}
    assert {setting: run.manifest[setting] for setting in expected} == expected
    outputs = run.get_current_outputs(cases).join(cases.select("id", "input"), on="id")
    assert outputs.height == 500 and set(outputs["status"]) <= {"ok", "truncated"}
    expected_ids = [[document["id"] for document in system.retriever.search(text)] for text in outputs["input"]]
    assert outputs["retrieved"].to_list() == expected_ids
