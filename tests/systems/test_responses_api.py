"""OpenAI's Responses API, and the choice between it and Chat Completions."""

from typing import get_args

import pytest
from pydantic import TypeAdapter

import evaltools as et
from tests.mock_server import MockFailure, MockReply

SCHEMA = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}
TOOL = {"name": "refund", "description": "Pay back", "parameters": SCHEMA}
IMAGE_URL = "data:image/png;base64,AAAA"


def test_request_equals_sdk_request(server):
    import openai
    from openai.types.responses import FunctionToolParam, ResponseInputItemParam, ResponseTextConfigParam

    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"a": 1}'}}
    parts = [{"type": "text", "text": "Refund this"}, {"type": "image_url", "image_url": {"url": IMAGE_URL}}]
    messages = [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "One moment.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]
    extra = {
        "reasoning_effort": "low",
        "verbosity": "low",
        "tool_choice": {"type": "function", "function": {"name": "refund"}},
    }
    system = server.responses("gpt-5.5", system_prompt="Be brief.", max_tokens=99, structured=SCHEMA, extra=extra)
    system({"input": messages, "tools": [TOOL]})
    image = {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}
    items = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "input_text", "text": "Refund this"}, image]},
        {"type": "message", "role": "assistant", "content": "One moment."},
        {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "1", "output": "done"},
    ]
    tool = {"type": "function", "strict": False} | TOOL
    text = {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA, "strict": True}, "verbosity": "low"}
    for sdk_type, value in [
        (list[ResponseInputItemParam], items),
        (FunctionToolParam, tool),
        (ResponseTextConfigParam, text),
    ]:
        assert TypeAdapter(sdk_type).validate_python(value) == value
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="test-key") as client:
        client.responses.create(
            model="gpt-5.5",
            input=items,
            tools=[tool],
            text=text,
            max_output_tokens=99,
            reasoning={"effort": "low"},
            tool_choice={"type": "function", "name": "refund"},
            store=False,
        )
    assert server.calls[0].body == server.calls[1].body


def make_message(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": content,
        "phase": phase,
    }


REASONING = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "2+2"}]}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            MockReply(
                message={"output": [REASONING, make_message("Rome?", "commentary"), make_message("4", "final_answer")]}
            ),
            {"output": "4", "reasoning": "2+2", "commentary": "Rome?", "status": "ok"},
        ),
        (
            MockReply(None, tool_calls=[{"name": "refund", "arguments": '{"a": '}]),
            {"status": "ok", "tool_calls": [{"name": "refund", "arguments": '{"a": '}]},
        ),
        (MockReply("Paris is", "length"), {"status": "truncated", "finish_reason": "max_output_tokens"}),
        (MockReply("First,", "content_filter"), {"status": "truncated"}),
        (
            MockReply("4", message={"status": "incomplete", "incomplete_details": {"reason": "steered"}}),
            {"status": "truncated"},
        ),
        (MockReply("4", message={"status": "in_progress"}), {"status": "error"}),
        (
            MockReply("4", usage={"input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3}}),
            {"input_tokens": 10, "cached_input_tokens": 4, "cache_write_tokens": 3, "output_tokens": 5},
        ),
    ],
)
def test_response_is_parsed_into_outputs_row(server, reply, expected):
    from openai.types.responses import Response

    Response.model_validate(reply.responses("m"))
    server.script = lambda call: reply
    row = server.responses()("q")
    assert {name: row.get(name) for name in expected} == expected


def test_default_api_is_responses_where_own_endpoint_needs_it():
    from openai.types.shared import ResponsesModel

    def get_default_api(model, **settings):
        return et.systems.OpenAI(model, **settings).get_initial_overrides(None).get("api", "chat")

    responses_only_models = get_args(get_args(ResponsesModel)[-1])
    assert {get_default_api(model) for model in (*responses_only_models, "gpt-5.4", "gpt-6-sol")} == {"responses"}
    assert {get_default_api(model) for model in ("gpt-4o", "gpt-4.1-mini", "gpt-5-mini", "o3")} == {"chat"}
    for settings in ({"base_url": "http://localhost/v1"}, {"seed": 1}, {"extra": {"stop": "."}}, {"api": "chat"}):
        assert get_default_api("gpt-5.5", **settings) == "chat"


def list_apis(server):
    return ["responses" if "input" in call.body else "chat" for call in server.calls]


@pytest.mark.parametrize(("first_api", "other_api"), [("responses", "chat"), ("chat", "responses")])
def test_directory_keeps_its_api(server, run_directory, cases, first_api, other_api):
    et.generate(
        cases[:1], server.openai(max_tokens=9, api="responses" if first_api == "responses" else None), to=run_directory
    )
    run = et.generate(cases[:2], server.openai(max_tokens=9), to=run_directory)
    et.generate(cases[:3], server.openai(max_tokens=9, api=first_api), to=run_directory)
    assert list_apis(server) == [first_api] * 3 and run.manifest["seed"] == (0 if first_api == "chat" else None)
    with pytest.raises(et.InputError, match=f'api was "{first_api}" and is now "{other_api}"'):
        et.generate(cases[:3], server.openai(max_tokens=9, api=other_api), to=run_directory)


def test_stored_chat_outputs_override_default_api():
    assert et.systems.OpenAI("gpt-5.5").get_initial_overrides({}) == {}


def test_server_request_for_responses_api_is_followed_only_in_new_directory(server, tmp_path, cases):
    et.generate(cases[:1], server.openai(), to=tmp_path / "old")
    hint = MockFailure(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.")
    server.script = lambda call: "fine" if "input" in call.body else hint
    run = et.generate(cases, server.openai(), to=tmp_path / "new")
    assert run.manifest["api"] == "responses" and run.attempts["status"].to_list() == ["ok"] * 12
    with pytest.raises(et.RunAborted, match="began with Chat Completions"):
        et.generate(cases, server.openai(), to=tmp_path / "old")


def test_parameter_without_equivalent_is_rejected():
    with pytest.raises(et.InputError, match="no equivalent of seed"):
        et.systems.OpenAI("m", api="responses", seed=1)
