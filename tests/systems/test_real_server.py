"""The three APIs against a real server, llama.cpp's, which the test starts on loopback.

EVALTOOLS_LLAMA_SERVER=$(which llama-server) pytest tests/systems/test_real_server.py
"""

import os

import pytest

import evaltools as et
from tests.llama_server import MODEL, convert_model, run_server

EXECUTABLE = os.environ.get("EVALTOOLS_LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not EXECUTABLE, reason="set EVALTOOLS_LLAMA_SERVER to the path of llama-server")
each_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
CASES = [
    {"input": "What is the capital of France?", "must_contain": "Paris"},
    {"input": "Write a long story.", "must_not_contain": "Paris"},
]


@pytest.fixture(scope="module")
def make_system(tmp_path_factory):
    model_path = tmp_path_factory.mktemp("model") / "model.gguf"
    convert_model(model_path)
    with run_server(EXECUTABLE, model_path) as url:

        def make(api, **settings):
            if api == "anthropic":
                return et.systems.Anthropic(MODEL, base_url=url, temperature=0, **settings)
            return et.systems.OpenAI(MODEL, base_url=f"{url}/v1", api=api, **settings)

        yield make
    model_path.unlink()


@pytest.fixture(scope="module")
def local_outputs(tmp_path_factory):
    system = et.systems.Local(MODEL, max_tokens=10, device="cpu")
    return et.generate(CASES, system, to=tmp_path_factory.mktemp("local")).outputs


@each_api
def test_served_outputs_equal_local_outputs(make_system, local_outputs, run_directory, api):
    served = et.generate(CASES, make_system(api, max_tokens=10), to=run_directory)
    columns = ["output", "status", "input_tokens", "output_tokens", "retries"]
    assert served.outputs.select(columns).rows() == local_outputs.select(columns).rows()
    assert et.score(served).verdicts["outcome"].to_list() == ["pass", "truncated"]


@each_api
def test_tool_call_is_parsed(make_system, run_directory, api):
    tool = {"name": "get_weather", "parameters": SCHEMA}
    call = {"name": "get_weather", "arguments": {"city": "Paris"}}
    example = [
        {"role": "user", "content": "Weather in Rome?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": call | {"arguments": '{"city": "Rome"}'}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Sunny"},
    ]
    cases = [
        {
            "input": [*example, {"role": "user", "content": "Weather in Paris?"}],
            "tools": [tool],
            "expected_tool_calls": [call],
        }
    ]
    # A model this small calls a tool only if the server's grammar forces it to.
    extra = {"tool_choice": {"type": "any"} if api == "anthropic" else "required"}
    run = et.generate(cases, make_system(api, max_tokens=60, extra=extra), to=run_directory)
    assert et.score(run).verdicts["outcome"].to_list() == ["pass"], run.raw_bytes


def test_schema_constrains_output(make_system):
    case = {"input": CASES[0]["input"], "json_schema": SCHEMA}
    assert et.scorers.get("json")(case, make_system("chat", max_tokens=40, structured=True)(case)).passed


def test_streamed_message_equals_unstreamed_message(make_system):
    streamed, unstreamed = (make_system("anthropic", max_tokens=count)(CASES[0]) for count in (30_000, 30))
    assert streamed | {"latency_s": 0, "cached_input_tokens": 0} == unstreamed | {
        "latency_s": 0,
        "cached_input_tokens": 0,
    }
    assert "Paris" in streamed["output"]


@each_api
def test_prompt_over_context_length_is_error_of_its_case(make_system, run_directory, api):
    run = et.generate([CASES[0], {"input": "word " * 2000}], make_system(api, max_tokens=10), to=run_directory)
    assert run.outputs.select("status", "retries").rows() == [("ok", 0), ("error", 0)]
