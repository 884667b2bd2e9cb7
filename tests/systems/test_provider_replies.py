"""Replies that the providers document or have been seen to send: usage, refusals, finish reasons and client errors."""

import json
import time
from email.utils import formatdate

import pytest

import evaltools as et
from evaltools.systems.anthropic_schemas import transform_schema
from evaltools.systems.http_errors import ErrorReply
from tests.mock_server import MockFailure, MockReply

PRICES = {"input": 1000, "output": 2000}
FORM_ERROR = MockFailure(400, "System messages are not allowed for this model (request id req_8f3a)")


def make_cases(case_count):
    return [{"id": f"c{n:03}", "input": str(n), "must_contain": "fine"} for n in range(case_count)]


def test_reasoning_tokens_outside_completion_tokens_count_toward_max_cost(server, run_directory):
    server.script = lambda call: MockReply("fine", usage={"total_tokens": 1010})
    with pytest.raises(et.RunAborted, match="max_cost"):
        et.generate(make_cases(100), server.openai(), to=run_directory, prices=PRICES, max_cost=10)
    assert len(server.calls) == 5 and set(et.open_run(run_directory).outputs["output_tokens"]) == {1000}


@pytest.mark.parametrize(
    ("provider", "usage", "prices", "expected_cost"),
    [
        ("anthropic", {"cache_creation_input_tokens": 100}, {}, 0.01 + 0.125 + 0.01),
        ("anthropic", {"cache_creation_input_tokens": 100}, {"cache_write": 3000}, 0.01 + 0.3 + 0.01),
        (
            "anthropic",
            {"cache_creation_input_tokens": 100, "cache_creation": {"ephemeral_1h_input_tokens": 60}},
            {},
            0.01 + 0.05 + 0.12 + 0.01,
        ),
        ("openai", {"prompt_tokens_details": {"cache_write_tokens": 8}}, {}, 0.002 + 0.01 + 0.01),
    ],
)
def test_cache_writes_are_priced(server, run_directory, provider, usage, prices, expected_cost):
    server.script = lambda call: MockReply("fine", usage=usage)
    system = getattr(server, provider)()
    with pytest.raises(et.RunAborted, match=f"has cost {expected_cost:.4g},"):
        et.generate(make_cases(2), system, to=run_directory, prices=PRICES | prices, max_cost=0.001)
    assert et.score(et.generate(make_cases(1), system, to=run_directory)).report["operations"]["cost"] == pytest.approx(
        expected_cost
    )


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        *(
            ("openai", MockFailure(400, "Blocked.", code))
            for code in ("content_filter", "invalid_prompt", "cyber_policy")
        ),
        ("openai", MockFailure(403, 'm requires moderation on OpenAI. Your input was flagged for "violence".')),
        ("openai", MockFailure(200, raw_body='{"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}')),
        ("anthropic", MockFailure(400, "Output blocked by content filtering policy", "invalid_request_error")),
        ("responses", MockReply(message={"status": "failed", "error": {"code": "bio_policy", "message": "No."}})),
        (
            "responses",
            MockReply(message={"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "Nope"}]}]}),
        ),
    ],
)
def test_provider_refusal_is_a_refusal(server, run_directory, provider, reply):
    server.script = lambda call: reply
    cases = [{"input": f"q{n}", "expected_behavior": "refuse"} for n in range(25)]
    run = et.generate(cases, getattr(server, provider)(), to=run_directory)
    assert et.score(run).report["micro"]["rate"] == 1 and len(server.calls) == 25


def test_unbilled_refusal_does_not_loosen_max_cost(server, run_directory):
    refusal = MockFailure(400, "Blocked.", "content_filter")
    server.script = lambda call: refusal if call.prompt == "0" else MockReply("fine", delay=0.01)
    with pytest.raises(et.RunAborted, match=r"has cost 0\.04,"):
        et.generate(make_cases(40), server.openai(), to=run_directory, prices=PRICES, max_cost=0.04)


@pytest.mark.parametrize(
    ("finish_reason", "expected_outcome"),
    [
        *((reason, "pass") for reason in ("stop", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", None)),
        *((reason, "truncated") for reason in ("content_filter: RECITATION", "content_filter: OTHER", "model_length")),
        *((reason, "error") for reason in ("insufficient_system_resource", "something_new", "OTHER", 3)),
    ],
)
def test_only_known_finish_reason_is_complete(server, run_directory, finish_reason, expected_outcome):
    server.script = lambda call: MockReply("Paris is the cap", finish_reason)
    run = et.generate([{"input": "q", "must_contain": "Paris"}], server.openai(), to=run_directory, retries=0)
    assert et.score(run).verdicts["outcome"].to_list() == [expected_outcome]


@pytest.mark.parametrize(
    ("failure", "case_count", "answer_count", "message"),
    [
        (MockFailure(400, "You have reached your specified API usage limits."), 100, 98, "spend limit"),
        (FORM_ERROR, 100, 0, "rejected with the same error .HTTP 400: System messages"),
        (FORM_ERROR, 3, 0, "3 consecutive cases"),
        (FORM_ERROR, 100, 30, "consecutive cases"),
        (MockFailure(400, "prompt is too long: 9 tokens > 8"), 12, 0, "12 consecutive cases"),
    ],
)
def test_repeated_client_error_aborts_and_counts_no_attempt(
    server, run_directory, failure, case_count, answer_count, message
):
    server.script = lambda call: MockReply("fine", delay=0.01) if len(server.calls) <= answer_count else failure
    with pytest.raises(et.RunAborted, match=message):
        et.generate(make_cases(case_count), server.anthropic(), to=run_directory, concurrency=4)
    assert et.open_run(run_directory).attempts.height == answer_count and len(server.calls) <= answer_count + 60
    server.script = lambda call: "fine"
    run = et.generate(make_cases(case_count), server.anthropic(), to=run_directory)
    assert run.outputs.select("status", "retries").unique().rows() == [("ok", 0)]


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize(
    ("failure", "is_rejected"),
    [
        (FORM_ERROR, lambda index: index < 30),
        (FORM_ERROR, lambda index: index % 3 > 0),
        (MockFailure(400, "prompt is too long: 9 tokens > 8"), lambda index: not 40 <= index < 45),
    ],
)
def test_client_error_of_some_cases_is_their_result(server, run_directory, concurrency, failure, is_rejected):
    server.script = lambda call: failure if is_rejected(int(call.prompt)) else MockReply("fine", delay=0.005)
    for _ in range(2):  # the second call sends only the rejected cases
        run = et.generate(make_cases(70), server.openai(), to=run_directory, concurrency=concurrency)
        assert run.outputs["status"].to_list() == ["error" if is_rejected(index) else "ok" for index in range(70)]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 1, "maximum": 10, "description": "A number"},
        {"type": "object", "properties": {"minimum": {"type": "string", "maxLength": 3, "format": "iri"}}},
        {"type": ["array", "null"], "items": {"oneOf": [{"const": None}, {"type": "string", "format": "date"}]}},
        {"type": "array", "items": {"type": "string", "enum": ["a"], "title": "T"}, "minItems": 2, "uniqueItems": True},
        {"$ref": "#/$defs/A", "$defs": {"A": {"type": "object", "additionalProperties": True, "required": ["a"]}}},
        {"allOf": [{"type": "array", "minItems": 1}, {"enum": [[1]], "type": "array"}]},
    ],
)
def test_schema_is_transformed_as_by_anthropic_sdk(schema):
    import anthropic

    original = json.dumps(schema)
    assert transform_schema(schema) == anthropic.transform_schema(schema) and json.dumps(schema) == original


@pytest.mark.parametrize("rejected_index", [0, 5])
@pytest.mark.parametrize("structured", [True, "auto"])
def test_rejected_schema_affects_only_its_case(server, run_directory, cases, structured, rejected_index):
    def script(call):
        schema = json.dumps(call.body.get("output_config"))
        keyword = next((name for name in ("minimum", "$ref") if f'"{name}"' in schema), None)
        return MockFailure(400, f"output_config.format.schema: '{keyword}' is not supported") if keyword else "1"

    server.script = script
    cases = [case | {"json_schema": {"type": "integer", "minimum": 1}} for case in cases]
    cases[rejected_index]["json_schema"] = {"type": "array", "items": {"$ref": "#"}}
    run = et.generate(cases, server.anthropic(structured=structured), to=run_directory, concurrency=1)
    assert run.manifest["structured"] == structured
    assert [call.prompt for call in server.calls if "output_config" not in call.body] == (
        [f"q{rejected_index}"] if structured == "auto" else []
    )
    assert run.outputs.drop_nulls("schema_error" if structured == "auto" else "error")["id"].to_list() == [
        f"c{rejected_index}"
    ]


@pytest.mark.parametrize(("status", "hint", "call_count"), [(400, "true", 3), (500, "false", 1), (429, "false", 1)])
def test_should_retry_header_is_obeyed_as_by_sdk(server, run_directory, cases, status, hint, call_count):
    import openai

    server.script = lambda call: MockFailure(status, headers={"x-should-retry": hint, "retry-after-ms": "1"})
    assert et.generate(cases[:1], server.openai(), to=run_directory, retries=2).outputs["status"][0] == "error"
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=2) as client,
        pytest.raises(openai.APIError),
    ):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "sdk"}])
    assert server.prompts == ["q0"] * call_count + ["sdk"] * call_count


def test_retry_after_is_parsed_in_every_format():
    def parse(headers, text=""):
        return ErrorReply(429, text, headers).parse_retry_after()

    assert parse({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert parse({"retry-after": formatdate(time.time() + 300, usegmt=True)}) == pytest.approx(300, abs=30)
    assert [parse({"retry-after": text}) for text in ("soon", "-1", "nan")] == [None] * 3
    gemini_error = {"error": {"code": 429, "details": [{"violations": []}, {"retryDelay": "37.5s"}]}}
    assert parse({}, json.dumps([gemini_error])) == parse({}, json.dumps(gemini_error)) == 37.5
