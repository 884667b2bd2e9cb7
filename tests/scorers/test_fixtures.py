"""Every built-in scorer against its table of known answers, and against the results pinned for its version."""

import json
import os
from collections import defaultdict
from pathlib import Path

import pytest

import evaltools as et
from evaltools.scorers.registry import get_builtin_scorers

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
PINS_PATH = Path(__file__).parent / "pinned_results.json"
ROWS = defaultdict(list)
NEEDS_MODELS, NEEDS_SANDBOX = set(), set()
for path in sorted(FIXTURE_DIRECTORY.glob("*.jsonl")):
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        ROWS[row["scorer"]].append(row)
        if path.stem == "models":
            NEEDS_MODELS.add(row["scorer"])
        if path.stem == "execution":
            NEEDS_SANDBOX.add(row["scorer"])
NAMES = [pytest.param(name, marks=[pytest.mark.models] * (name in NEEDS_MODELS)) for name in sorted(ROWS)]


@pytest.fixture(autouse=True)
def require_sandbox_if_needed(request, monkeypatch):
    """These rows give their database path relative to the repository root."""
    if "name" in request.fixturenames and request.getfixturevalue("name") in NEEDS_SANDBOX:
        request.getfixturevalue("sandbox")
        monkeypatch.chdir(FIXTURE_DIRECTORY.parents[2])


def assert_expected_score(row, value, passed, reason):
    if "passed" in row:
        assert passed is row["passed"], row
    if "value" in row:
        assert value == pytest.approx(row["value"], abs=row.get("tolerance", 1e-6)), row
    if passed is False:
        assert reason, row


def score_single_row(row):
    return et.scorers.get(row["scorer"], **row["params"])(row["case"], row["result"])


def group_by_params(rows):
    rows_by_params = defaultdict(list)
    for row in rows:
        rows_by_params[json.dumps(row["params"])].append(row)
    return [(json.loads(params), group) for params, group in rows_by_params.items()]


def score_batch(scorer, rows):
    cases = [{**row["case"], "id": index} for index, row in enumerate(rows)]
    outputs = [{"output": "", **row["result"], "id": index} for index, row in enumerate(rows)]
    return et.score(cases, outputs, [scorer]).scores.select("value", "passed", "reason").rows()


@pytest.mark.parametrize("name", NAMES)
def test_known_answers_in_single_calls(name):
    for row in ROWS[name]:
        score = score_single_row(row)
        assert_expected_score(row, score.value, score.passed, score.reason)


@pytest.mark.parametrize("name", NAMES)
def test_known_answers_in_a_batch(name):
    for params, rows in group_by_params(ROWS[name]):
        for row, score in zip(rows, score_batch(et.scorers.get(name, **params), rows), strict=True):
            assert_expected_score(row, *score)


@pytest.mark.parametrize("name", sorted(ROWS.keys() - NEEDS_MODELS - NEEDS_SANDBOX - {"cider"}))
@pytest.mark.parametrize("override", [{}, {"threshold": 0.7}, {"threshold": None, "diagnostic": True}], ids=str)
def test_single_call_equals_batch(name, override):
    """CIDEr is excluded, because its document frequencies come from the next_row cases."""
    for params, rows in group_by_params(ROWS[name]):
        scorer = et.scorers.get(name, **params | {"diagnostic": False} | override)
        scores = score_batch(scorer, rows)
        for row, (value, passed, reason) in zip(rows, scores, strict=True):
            score = scorer(row["case"], row["result"])
            assert (score.value, score.passed, score.reason) == (pytest.approx(value, abs=1e-12), passed, reason), row


def test_every_built_in_has_fixtures_and_a_docs_entry():
    docs = "".join(
        page.read_text(encoding="utf-8") for page in (FIXTURE_DIRECTORY.parents[2] / "docs" / "scorers").glob("*.md")
    )
    kinds = defaultdict(list)
    for name, rows in ROWS.items():
        kinds[et.scorers.get(name, **rows[0]["params"]).kind] += rows
    for kind, cls in get_builtin_scorers().items():
        assert len(kinds[kind]) >= 3, kind
        assert f"`{kind}`" in docs, kind
        if cls.is_check_by_default:
            assert {row.get("passed") for row in kinds[kind]} >= {True, False}, kind


@pytest.mark.parametrize("name", NAMES)
def test_results_change_only_with_the_version(name):
    """Pins each scorer's results on its fixtures, and on each case paired with the next fixture's result.

    After incrementing a version or adding a fixture, run this test with EVALTOOLS_PIN=1. That pins what is new
    and still rejects a result that changed under the same version.
    """
    rows, actual = ROWS[name], {}
    for row, next_row in zip(rows, [*rows[1:], rows[0]], strict=True):
        for probe in (row, row | {"result": next_row["result"]}):
            scorer = et.scorers.get(name, **probe["params"])
            version = [part for part in scorer.signature.split("|") if part.startswith(("v:", "norm:"))]
            try:
                score = score_single_row(probe)
                result = score and [round(score.value, 2 if name in NEEDS_MODELS else 8), score.passed]
            except et.InputError:
                result = "error"
            actual[f"{'|'.join(version)} params={probe['params']} case={probe['case']} result={probe['result']}"] = (
                json.dumps(result)
            )
    pins = json.loads(PINS_PATH.read_text(encoding="utf-8"))
    pinned = pins.get(name, {})
    changed = {key: (pinned[key], actual[key]) for key in actual.keys() & pinned.keys() if pinned[key] != actual[key]}
    assert not changed, f"{name} gives different results under the same version; increment its version"
    if os.environ.get("EVALTOOLS_PIN"):
        PINS_PATH.write_text(
            json.dumps(pins | {name: actual}, indent=0, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8"
        )
    else:
        assert actual.keys() == pinned.keys(), f"{name} has a new version or new fixtures; pin with EVALTOOLS_PIN=1"
