"""The requests sent to a provider, and the handling of each type of response and failure."""

import socket
import threading
import traceback

import pytest
from pydantic import TypeAdapter

import evaltools as et
from tests.mock_server import DROP_CONNECTION, HANG_REQUEST, TRUNCATE_RESPONSE, MockFailure, MockReply

each_provider = pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
SCHEMA = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}
TOOL = {"name": "refund", "description": "Pay back", "parameters": SCHEMA}


def index_outputs_by_id(run):
    return {row["id"]: row for row in run.outputs.iter_rows(named=True)}


@each_provider
def test_each_failure_gets_expected_status_and_run_continues(server, run_directory, provider):
    transient_failures = {
        "429": MockFailure(429, headers={"retry-after-ms": "20"}),
        "408": MockFailure(408),
        "500": MockFailure(500),
        "529": MockFailure(529, code="overloaded_error"),
        "dropped": DROP_CONNECTION,
        "cut": TRUNCATE_RESPONSE,
        "half_json": MockFailure(200, raw_body='{"choices": [{"mess'),
        "error_in_200": MockFailure(200, "upstream failed"),
        "no_choices": MockFailure(200, raw_body='{"choices": []}'),
    }
    persistent_results = {
        "down": (MockFailure(503), "error", 2),
        "400": (MockFailure(400, "the prompt is too long"), "error", 0),
        "hang": (HANG_REQUEST, "timeout", 0),
        "null": (MockReply(None), "ok", 0),
        "length": (MockReply("Paris", "length"), "truncated", 0),
        "open_think": (MockReply("<think>Paris, or"), "truncated", 0),
        "think": (MockReply("<think>Rome?</think>Paris"), "ok", 0),
        "half_emoji": (MockReply("Paris \ud83d"), "ok", 0),
    }

    def script(call):
        if call.prompt in transient_failures:
            return "Paris" if call.attempt else transient_failures[call.prompt]
        return persistent_results[call.prompt][0]

    server.script = script
    cases = [{"id": name, "input": name, "must_contain": "Paris"} for name in transient_failures | persistent_results]
    run = et.generate(cases, getattr(server, provider)(), to=run_directory, timeout=2, retries=2)
    rows = index_outputs_by_id(run)
    assert {name: (row["status"], row["retries"]) for name, row in rows.items()} == dict.fromkeys(
        transient_failures, ("ok", 1)
    ) | {name: result[1:] for name, result in persistent_results.items()}
    assert len(server.calls) == run.attempts.height == len(cases) + run.outputs["retries"].sum()
    assert (rows["think"]["output"], rows["think"]["reasoning"]) == ("Paris", "Rome?")
    assert b"<think>Rome?</think>Paris" in run.raw_bytes
    assert rows["400"]["error"] == "HTTP 400: the prompt is too long"
    passed = et.score(run, scorers=["contains"]).verdicts.filter(outcome="pass")["id"]
    assert set(passed) == {*transient_failures, "think", "half_emoji"}


@pytest.mark.parametrize(
    ("provider", "reply", "expected"),
    [
        ("openai", MockReply(None, message={"refusal": "I can't."}), {"output": "I can't.", "status": "ok"}),
        ("openai", MockReply(None, "content_filter"), {"output": "", "status": "ok"}),
        ("openai", MockReply("The first step", "content_filter"), {"status": "truncated"}),
        ("openai", MockReply("4", message={"reasoning_content": "2+2"}), {"output": "4", "reasoning": "2+2"}),
        ("openai", MockReply(None, "length", message={"reasoning": "so"}), {"output": "", "status": "truncated"}),
        ("openai", MockReply([{"type": "text", "text": "4"}]), {"output": "4"}),
        ("openai", MockReply("4", None, usage={"completion_tokens": 50}), {"status": "truncated"}),
        ("openai", MockReply("4", usage={"completion_tokens": 51}), {"status": "ok", "over_cap": True}),
        ("openai", MockReply("4", usage=None), {"status": "ok", "output_tokens": None}),
        ("openai", MockReply("4", usage={"prompt_tokens": -1}), {"status": "ok", "input_tokens": None}),
        (
            "openai",
            MockReply(usage={"prompt_tokens_details": {"cached_tokens": 4}}),
            {"input_tokens": 10, "cached_input_tokens": 4},
        ),
        (
            "openai",
            MockReply(None, "tool_calls", [{"name": "refund", "arguments": '{"a": '}]),
            {"status": "ok", "tool_calls": [{"name": "refund", "arguments": '{"a": '}]},
        ),
        ("anthropic", MockReply("First,", "refusal"), {"output": "", "status": "ok", "text_before_refusal": "First,"}),
        ("anthropic", MockReply("4", "model_context_window_exceeded"), {"status": "truncated"}),
        ("openai", MockReply(usage={"prompt_tokens": 10**30}), {"status": "ok", "input_tokens": None}),
        ("openai", MockFailure(400, "flagged: what is my credit balance?"), {"status": "error"}),
        ("anthropic", MockReply("4", "something_new"), {"status": "error"}),
        (
            "anthropic",
            MockReply(usage={"cache_read_input_tokens": 100, "cache_creation_input_tokens": 1000}),
            {"input_tokens": 1110, "cached_input_tokens": 100},
        ),
        (
            "anthropic",
            MockReply(message={"content": [{"type": "thinking", "thinking": "2+2"}, {"type": "text", "text": "4"}]}),
            {"output": "4", "reasoning": "2+2"},
        ),
        (
            "anthropic",
            MockReply(None, "tool_calls", [{"name": "refund", "arguments": {"a": 1}}]),
            {"status": "ok", "tool_calls": [{"name": "refund", "arguments": {"a": 1}}]},
        ),
    ],
)
def test_response_is_parsed_into_outputs_row(server, provider, reply, expected):
    server.script = lambda call: reply
    row = getattr(server, provider)(max_tokens=50)("q")
    assert {name: row.get(name) for name in expected} == expected


def test_mock_responses_and_requests_match_sdk_types(server):
    from anthropic.types import Message, OutputConfigParam, ToolParam
    from openai.types.chat import ChatCompletion, ChatCompletionFunctionToolParam
    from openai.types.shared_params import ResponseFormatJSONSchema

    ChatCompletion.model_validate(MockReply("a", tool_calls=[{"name": "f", "arguments": "{}"}]).openai("m"))
    Message.model_validate(MockReply("a", tool_calls=[{"name": "f", "arguments": {}}]).anthropic("m"))
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Refund me"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]
    for make_system in (server.openai, server.anthropic):
        make_system(structured=True)({"input": messages, "tools": [TOOL], "json_schema": SCHEMA})
    first, second = (call.body for call in server.calls)
    for sdk_type, value in [
        (ChatCompletionFunctionToolParam, first["tools"][0]),
        (ResponseFormatJSONSchema, first["response_format"]),
        (ToolParam, second["tools"][0]),
        (OutputConfigParam, second["output_config"]),
    ]:
        assert TypeAdapter(sdk_type).validate_python(value).keys() == value.keys()
    assert first["messages"] == messages and first["response_format"]["json_schema"]["strict"]
    assert second["system"] == "Be brief." and "temperature" not in second
    assert second["messages"][1:] == [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}]},
    ]


def test_request_equals_provider_sdk_request(server, monkeypatch):
    import anthropic
    import openai

    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-1")
    request = {"model": "mock", "messages": [{"role": "user", "content": "é?"}], "max_tokens": 9}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="test-key") as client:
        client.chat.completions.create(**request, temperature=0, seed=0)
    server.openai(max_tokens=9)("é?")
    with anthropic.Anthropic(base_url=server.url, api_key="test-key") as client:
        client.messages.create(**request)
    server.anthropic(max_tokens=9)("é?")
    names = ("authorization", "openai-organization", "openai-project", "x-api-key", "content-type")
    sent_fields = [(call.body, [call.headers.get(name) for name in names]) for call in server.calls]
    assert sent_fields[0::2] == sent_fields[1::2]
    # The API's version is pinned here, and the SDK's may move ahead.
    assert server.calls[3].headers["anthropic-version"] <= server.calls[2].headers["anthropic-version"]


def test_case_schema_is_sent_only_if_structured(server):
    server.openai()({"input": "q", "json_schema": SCHEMA})
    server.openai(structured={"type": "object"})("q")
    assert "response_format" not in server.calls[0].body
    assert server.calls[1].body["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(
    ("model", "settings", "sent_fields"),
    [
        ("llama3", {"max_tokens": 9}, {"max_tokens": 9, "temperature": 0, "seed": 0}),
        ("openai/gpt-5-mini", {"max_tokens": 9}, {"max_completion_tokens": 9, "seed": 0}),
        ("o3", {"temperature": 1, "seed": 7}, {"temperature": 1, "seed": 7}),
        ("m", {"temperature": "default", "extra": {"top_k": 3}}, {"seed": 0, "top_k": 3}),
    ],
)
def test_manifest_records_sampling_parameters_as_sent(server, run_directory, cases, model, settings, sent_fields):
    manifest = et.generate(cases[:1], server.openai(model, **settings), to=run_directory).manifest
    assert server.calls[0].body == {"model": model, "messages": [{"role": "user", "content": "q0"}]} | sent_fields
    assert (manifest["temperature"], manifest["seed"]) == (sent_fields.get("temperature"), sent_fields["seed"])


def test_openai_endpoint_uses_max_completion_tokens():
    assert et.systems.OpenAI("gpt-4o", max_tokens=9).settings["max_tokens_field"] == "max_completion_tokens"


def reject_optional_parameters(call):
    for name in ("temperature", "max_tokens", "seed", "response_format"):
        if name in call.body:
            return MockFailure(400, f"Unsupported parameter: '{name}' is not supported with this model.")
    return "fine"


def test_rejected_default_is_dropped_without_counting_retry(server, run_directory, cases):
    server.script = reject_optional_parameters
    cases = [case | {"json_schema": SCHEMA} for case in cases]
    system = server.openai(max_tokens=9, structured="auto")
    manifest = et.generate(cases, system, to=run_directory, limit=6).manifest
    assert (manifest["temperature"], manifest["seed"], manifest["structured"]) == (None, None, False)
    assert server.calls[-1].body["max_completion_tokens"] == 9
    server.calls.clear()
    run = et.generate(cases, system, to=run_directory)
    assert len(server.calls) == 6
    assert run.outputs.select("status", "retries").unique().rows() == [("ok", 0)]


def test_explicit_setting_is_never_dropped(server, run_directory, cases):
    server.script = reject_optional_parameters
    with pytest.raises(et.RunAborted, match="rejects the parameter temperature"):
        et.generate(cases, server.openai(temperature=0.2), to=run_directory)


def test_rejection_after_stored_outputs_aborts_run(server, run_directory, cases):
    et.generate(cases, server.openai(), to=run_directory, limit=2)
    server.script = reject_optional_parameters
    with pytest.raises(et.RunAborted, match="no longer accepts"):
        et.generate(cases, server.openai(), to=run_directory)
    assert et.open_run(run_directory).outputs.height == 2


@each_provider
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (MockFailure(401, "invalid x-api-key"), "does not accept the key"),
        (MockFailure(403, "API key not valid"), "does not accept the key"),
        (MockFailure(404, "model: mock", "not_found_error"), "does not serve the model"),
        (MockFailure(404, "models/mock is not found for API version v1beta"), "does not serve the model"),
        (MockFailure(404, "no such model"), 'does not serve the model "mock"'),
        (MockFailure(400, "mock is not a valid model ID"), "does not serve the model"),
        (MockFailure(307, headers={"Location": "/v1/messages"}), "check model and base_url"),
        (MockFailure(429, code="insufficient_quota"), "billing"),
        (MockFailure(429, code="enforced_spend_limit_reached"), "billing"),
        (MockFailure(400, "Your credit balance is too low"), "billing"),
        (MockFailure(200, raw_body="<!doctype html><title>Welcome</title>"), "check base_url"),
    ],
)
def test_fatal_error_aborts_run_immediately(server, run_directory, cases, provider, failure, cause):
    server.script = lambda call: failure
    with pytest.raises(et.RunAborted, match=cause):
        et.generate(cases, getattr(server, provider)(), to=run_directory, concurrency=2)
    assert len(server.calls) <= 2
    server.script = lambda call: "fine"
    run = et.generate(cases, getattr(server, provider)("corrected"), to=run_directory)
    assert run.outputs["retries"].to_list() == [0] * 12


def test_in_flight_outputs_are_stored_after_billing_error(server, run_directory, cases):
    server.script = lambda call: MockFailure(402) if call.prompt == "q3" else MockReply("paid", delay=0.3)
    with pytest.raises(et.RunAborted, match="3 of 12 outputs are stored"):
        et.generate(cases, server.openai(), to=run_directory, concurrency=4)


def test_unreachable_server_aborts_run(run_directory, cases):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        system = et.systems.OpenAI("m", base_url=f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/v1")
        with pytest.raises(et.RunAborted, match="cannot connect"):
            et.generate(cases, system, to=run_directory)
    assert et.open_run(run_directory).raw_bytes == b""


def test_server_shutdown_aborts_run_and_preserves_outputs(server, run_directory, cases):
    def script(call):
        if len(server.calls) <= 3:
            return "fine"
        threading.Thread(target=server.stop).start()
        return HANG_REQUEST

    server.script = script
    with pytest.raises(et.RunAborted, match=r"cannot connect.*3 of 12 outputs are stored"):
        et.generate(cases, server.openai(), to=run_directory, concurrency=1, retries=7)


def test_retry_after_pauses_all_requests(server, run_directory, cases):
    rate_limited = MockFailure(429, headers={"Retry-After": "0.3"})
    server.script = lambda call: rate_limited if (call.prompt, call.attempt) == ("q0", 0) else MockReply(delay=0.15)
    et.generate(cases[:3], server.openai(), to=run_directory, concurrency=2)
    rejection_time = next(call.time for call in server.calls if call.prompt == "q0")
    assert min(call.time for call in server.calls[2:]) >= rejection_time + 0.3


def test_long_retry_after_aborts_run(server, run_directory, cases):
    server.script = lambda call: MockFailure(429, headers={"Retry-After": "7200"})
    with pytest.raises(et.RunAborted, match="120 minutes"):
        et.generate(cases, server.openai(), to=run_directory)


@each_provider
@pytest.mark.parametrize("status", [400, 401, 500])
def test_api_key_is_sent_but_never_stored_or_shown(server, run_directory, cases, monkeypatch, provider, status):
    secret = "hush" + "0123456789"
    monkeypatch.setenv(getattr(server, provider)().api_key_variable, secret + "\n")
    server.script = lambda call: MockFailure(status, f"cannot use {secret}")
    system = getattr(server, provider)(api_key=None, headers={"x-gateway": "gate" + secret})
    try:
        visible_text = repr(et.generate(cases[:2], system, to=run_directory, retries=1).outputs.rows())
    except et.RunAborted as error:
        visible_text = "".join(traceback.format_exception(error))
    assert server.calls[0].headers["authorization"] == f"Bearer {secret}"
    assert "[redacted]" in visible_text
    assert secret not in visible_text + repr(system) + repr(server.openai(api_key=secret))
    assert not [path for path in run_directory.iterdir() if secret.encode() in path.read_bytes()]


def test_base_url_query_is_omitted_from_manifest(server, run_directory, cases):
    system = server.openai(base_url=f"{server.url}/v1?key=swordfish")
    assert et.generate(cases[:1], system, to=run_directory).manifest["base_url"] == f"{server.url}/v1"


def test_api_key_in_extra_is_sent_but_not_stored(server, run_directory, cases):
    for key in ("swordfish", "marlin"):
        extra = {"api_key": key, "source": {"url": "http://x", "by": "a@b", "authentication": {"key": key}}}
        run = et.generate(cases[:1], server.openai(extra=extra), to=run_directory)
    assert [call.body["api_key"] for call in server.calls] == ["swordfish"]
    assert run.manifest["extra"] == {"source": {"url": "http://x", "by": "a@b"}}


def test_missing_api_key_is_reported_before_writing(server, run_directory, cases):
    with pytest.raises(et.InputError, match="set the variable GATEWAY_KEY"):
        et.generate(cases, server.openai(api_key=None, api_key_env="GATEWAY_KEY"), to=run_directory)
    assert not run_directory.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_url": "localhost:8000"}, "must be a URL like"),
        ({"base_url": "http://me:hush@localhost"}, "contains credentials"),
        ({"max_tokens": "9"}, "max_tokens must be an integer"),
        ({"max_tokens": 0}, "max_tokens must be greater than 0"),
        ({"temperature": -1}, "greater than or equal to 0"),
        ({"extra": {"model": "other"}}, "extra cannot set model"),
        ({"extra": {"stop": {"hush"}}}, "extra must be JSON-serializable"),
        ({"headers": {"X-Key: hush": ""}}, "invalid header name"),
        ({"api_key": b"hush"}, "one line of ASCII text"),
        ({"api_key_env": "sk-hush"}, "not a key"),
        ({"tools": ["refund"]}, "tools"),
    ],
)
def test_invalid_setting_is_rejected_without_showing_secrets(settings, message):
    with pytest.raises(et.InputError, match=message) as caught:
        et.systems.OpenAI("m", **settings).settings  # noqa: B018
    assert "hush" not in str(caught.value)
