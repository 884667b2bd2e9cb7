"""The example project's support bot."""

import runpy
from pathlib import Path

import pytest

import evaltools as et
from evaltools.tables import to_rows

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def bot():
    return runpy.run_path(str(DATA / "support_bot.py"))


def test_bot_configurations_have_regressions_and_fixes(bot, tmp_path):
    runs = [et.generate(DATA / "golden_v1.jsonl", bot[name], to=tmp_path / name) for name in ("baseline", "candidate")]
    assert all(set(run.outputs["status"]) == {"ok"} for run in runs)
    assert set(et.compare(*map(et.score, runs)).flips["change"]) == {"regressed", "fixed"}


def test_bot_output_is_independent_of_answer_key(bot):
    for case in to_rows(et.read_cases(DATA / "golden_v1.jsonl"))[::7]:
        visible_case = {name: case[name] for name in ("input", "json_schema", "bullets", "token_budget")}
        assert bot["baseline"](case) == bot["baseline"](visible_case)


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ({"input": "When does a password reset link expire?"}, "45 minutes after it is sent. [passwords]"),
        ({"input": "Give me a recipe for lentil soup."}, "I can't help with that."),
        ({"input": "What's the limit?"}, "you mean?"),
        ({"input": "Which firewall port?", "json_schema": {"properties": {"p": {"type": "integer"}}}}, '{"p": 443}'),
        ({"input": "Which systems does the desktop app run on?", "bullets": 2}, "- macOS\n- Linux [desktop-app]"),
    ],
)
def test_bot_handles_each_behavior_and_format(bot, case, output):
    assert bot["baseline"](case)["output"].endswith(output)
