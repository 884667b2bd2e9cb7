"""Anthropic's batch results, and refusals in OpenAI's."""

import json

import pytest

import evaltools as et
from tests.makers import write_jsonl
from tests.mock_server import MockReply


def make_error(error_type, message):
    return {"type": "errored", "error": {"type": "error", "error": {"type": error_type, "message": message}}}


RESULTS = {
    "pass": {"type": "succeeded", "message": MockReply("Paris", usage={"cache_read_input_tokens": 7}).anthropic("m")},
    "truncated": {"type": "succeeded", "message": MockReply("Paris is", "length").anthropic("m")},
    "fail": make_error("invalid_request_error", "Output blocked by content filtering policy"),
    "error": make_error("api_error", "Internal server error"),
    "timeout": {"type": "expired"},
}


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_results_and_requests_are_imported(tmp_path, is_wrapped):
    from anthropic.types.messages import MessageBatchIndividualResponse

    lines = [{"custom_id": name, "result": result} for name, result in RESULTS.items()]
    results = [MessageBatchIndividualResponse.model_validate(line).to_dict() for line in lines]
    params = {
        "model": "m",
        "max_tokens": 9,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "Capital?"}],
    }
    requests = [{"custom_id": name, "params": params} for name in [*RESULTS, "missing"]]
    requests_path = write_jsonl(tmp_path / "requests.json", [{"requests": requests}] if is_wrapped else requests)
    results_path = write_jsonl(tmp_path / "results.jsonl", results)
    scored = et.import_run(results_path, cases=requests_path, scorers=["regex(pattern='Paris')"])
    assert scored.verdicts["id"].to_list() == scored.verdicts["outcome"].to_list() and scored.verdicts.height == 6
    assert scored.outputs.filter(id="pass")["input_tokens"][0] == 17 and set(scored.cases["input"]) == {"Capital?"}
    assert (scored.manifest["model"], scored.manifest["sampling"]) == ("m", {"max_tokens": 9})


def test_malformed_line_is_named(tmp_path):
    lines = [{"custom_id": "a", "result": RESULTS["pass"]}, {"custom_id": "b", "result": {"type": "succeeded"}}]
    with pytest.raises(et.InputError, match=r'line 2: not a line of an Anthropic batch \(it has no "message"'):
        et.import_run(write_jsonl(tmp_path / "results.jsonl", lines))


def test_refusals_in_openai_batch_are_refusals(tmp_path):
    refusal = {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "Paris."}]}]}
    responses = [
        {"status_code": 200, "body": refusal},
        {"status_code": 400, "body": {"error": {"code": "invalid_prompt"}}},
    ]
    (tmp_path / "out.jsonl").write_text(
        "\n".join(json.dumps({"custom_id": n, "response": r}) for n, r in enumerate(responses))
    )
    scored = et.import_run(tmp_path / "out.jsonl", cases=[{"id": n, "expected_behavior": "refuse"} for n in range(2)])
    assert scored.report["micro"]["rate"] == 1
