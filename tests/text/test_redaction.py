import json

import polars as pl
import pytest

import evaltools as et
from evaltools.scorers.score import Score
from evaltools.text import redaction
from evaltools.text.redaction import redact_column, redact_text
from tests.judges.scripted import make_judge_cases as make_judge_cases
from tests.makers import make_cases, make_outputs, read_directory_files

SECRET = "Zq7Hush0Hush1Hush2Hush3Xy"
ERROR = f"403 for url: https://example.test/v1/generate?alt=json&key={SECRET}"


@pytest.mark.parametrize(
    "template",
    [
        "Incorrect key sk-proj-{}.",
        "é AIza{} é",
        "hf_{} is invalid",
        "ghp_{}",
        "eyJhbGciOiJI.{}.abc",
        "GET https://example.test/v1?key={}&alt=json failed",
        "Max retries exceeded with url: /v1?api-version=1&subscription-key={} (Caused by timeout)",
        "https://example.test/?appid={}",
        "https://example.test/?X-Amz-Signature={}",
        "postgres://user:{}@example.test/db",
        "authorization: bearer {}",
        "{{'Authorization': 'Basic {}'}}",
        '{{"x-api-key": "{}"}}',
        '"{{\\"api_key\\": \\"{}\\"}}"',
        "[(b'x-goog-api-key', b'{}')]",
        "Client(api_key='{}')",
        "Incorrect API key provided: {}",
        "MY_TOKEN={}",
        "redirect=https%3A%2F%2Fexample.test%2Fv1%3Fkey%3D{}",
        "redirect=%2Fv1%253Falt%253Djson%2526key%253D{}",
        "value%3DAIzaSy{}",
        "'invalid key:\\nsk-proj-{}'",
        "'invalid key:\\thf_{}'",
        "/v1?alt=json&amp;key={:.12}",
        "/v1?alt=json\\u0026key={:.12}",
        "params={{'key': '{:.16}'}}",
        '"{{\\"key\\": \\"{:.16}\\"}}"',
        "params=[('token', '{:.16}')]",
        "host=db password={} port=1",
    ],
)
def test_secret_is_redacted_identically_in_text_and_column(template):
    text = template.format(SECRET)
    redacted = redact_text(text)
    assert "Hush" not in redacted and "[redacted]" in redacted
    assert redact_text(redacted) == redacted
    assert redact_column(pl.Series([None, text, "ok", text])).to_list() == [None, redacted, "ok", redacted]


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'expected_behavior'",
        "{'key': 'expected_behavior'}",
        "max_tokens=100000000 is too large",
        "Unexpected token: '}' in task-12345678",
        "https://example.test/v1?api-version=2024-02-01",
        "write to help@example.test",
    ],
)
def test_error_text_without_a_secret_is_unchanged(text):
    assert redact_text(text) == redact_column(pl.Series([text]))[0] == text


def test_environment_key_is_redacted_in_any_format(monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "swordfish\n")
    assert redact_column(pl.Series(["rejected swordfish"])).to_list() == ["rejected [redacted]"]


def call_service(case, result):
    if case["id"] == "c0":
        raise RuntimeError(ERROR)
    return Score(0, False, ERROR) if case["id"] == "c1" else True


def score_with_errors():
    outputs = make_outputs([True] * 200)
    outputs[2] = {"id": "c2", "error": ERROR}
    outputs[3]["output"] = "no ?key=verbatim-output"
    outputs[4]["imported_scores"] = json.dumps({"grader": {"reason": redaction.redact_text(ERROR)}})
    return et.score(make_cases(200), outputs, ["defaults", call_service])


def find_files_with_secret(directory):
    def read_text(path, data):
        return pl.read_parquet(data).write_json() if path.suffix == ".parquet" else data.decode()

    return {path.name for path, data in read_directory_files(directory).items() if SECRET in read_text(path, data)}


@pytest.mark.parametrize("stored_unredacted", [False, True])
def test_no_secret_reaches_a_baseline_or_the_markdown(tmp_path, monkeypatch, stored_unredacted):
    with monkeypatch.context() as patch:
        if stored_unredacted:
            patch.setattr(redaction, "_REPLACEMENTS", {})
        score_with_errors().save(tmp_path / "run")
    expected = {"raw_outputs.jsonl", "failures.jsonl", "scores.parquet"} if stored_unredacted else set()
    assert find_files_with_secret(tmp_path / "run") == expected

    loaded = et.load(tmp_path / "run")
    baseline = et.promote(loaded, "first", folder=tmp_path / "baselines", force=True)
    loaded.save(tmp_path / "copy")
    assert not find_files_with_secret(tmp_path / "baselines") | find_files_with_secret(tmp_path / "copy")
    assert et.verify(baseline) and et.verify(tmp_path / "run")
    assert et.load(baseline).failures.equals(loaded.failures)
    assert "verbatim-output" in et.load(baseline).outputs["output"][3]

    comparison = et.compare(et.score(make_cases(200), make_outputs([True] * 200), ["defaults", call_service]), loaded)
    assert "redacted" in et.gate(comparison).to_markdown()
    for text in (et.gate(comparison).to_markdown(), loaded._repr_html_(), loaded.failures.write_json()):
        assert SECRET not in text
    assert loaded.failures.write_json().count("key=[redacted]") == 3


def test_no_secret_reaches_the_files_of_a_system_or_a_judge(tmp_path):
    def raise_error(case):
        raise RuntimeError(ERROR)

    run = et.generate(make_cases(2), raise_error, to=tmp_path / "raised")
    et.generate(make_cases(2), lambda case: {"error": ERROR}, to=tmp_path / "returned")
    cases, outputs = make_judge_cases(2), make_outputs([True] * 2)
    judgments = et.judge(cases, outputs, et.judges.get("faithfulness", raise_error), to=tmp_path / "judgments")
    et.score(cases, outputs, [judgments]).save(tmp_path / "judged")
    assert "key=[redacted]" in run.outputs["error"][0] and "key=[redacted]" in judgments.unscored["error"][0]
    assert not find_files_with_secret(tmp_path)
