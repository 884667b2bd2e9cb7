"""Streaming, keepalive, proxies and image parts."""

import os
import socket

import pytest

import evaltools as et
from evaltools.systems import http_transport
from evaltools.systems.anthropic_messages import parse_message
from evaltools.systems.openai_chat import parse_choice
from tests.mock_server import MockFailure, MockReply, MockServer, MockStream

MESSAGES = [{"role": "user", "content": "q"}]


def make_message_events():
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", ["2", "+2"]),
        ({"type": "text", "text": ""}, "text_delta", "text", ["It is\u2028", " 4."]),
        (
            {"type": "tool_use", "id": "c", "name": "f", "input": {}},
            "input_json_delta",
            "partial_json",
            ['{"a"', ": 1}"],
        ),
    ]
    events = [{"type": "message_start", "message": MockReply(None, None).anthropic("mock")}, {"type": "ping"}]
    for index, (block, delta_type, field, texts) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": delta_type, field: text}}
            for text in texts
        ]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 30_000, "input_tokens": None}
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]


def test_long_anthropic_request_is_streamed_and_equals_sdk_result(server):
    import anthropic

    events = make_message_events()
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    server.script = lambda call: MockStream({0: events[:-2], 1: [*events[:4], overloaded]}.get(call.attempt, events))
    system = server.anthropic(max_tokens=64_000)
    row = system("q")
    with (
        anthropic.Anthropic(base_url=server.url, api_key="k") as client,
        client.messages.stream(model="mock", messages=MESSAGES, max_tokens=64_000) as stream,
    ):
        expected = parse_message(stream.get_final_message().to_dict())
    assert {name: row.get(name) for name in expected} == expected and row["retries"] == 2
    assert (row["output"], row["reasoning"], row["output_tokens"]) == ("It is\u2028 4.", "2+2", 30_000)
    assert server.calls[0].body == server.calls[-1].body and system.concurrency_config.timeout == 1800


def test_streaming_thresholds_equal_those_of_anthropic_sdk():
    from anthropic._constants import MODEL_NONSTREAMING_TOKENS

    for model, limit in (MODEL_NONSTREAMING_TOKENS | dict.fromkeys(["claude-opus-4-5", "m"], 128_000 // 6)).items():
        assert [et.systems.Anthropic(model, max_tokens=n).requires_streaming for n in (limit, limit + 1)] == [
            False,
            True,
        ]


def test_chat_request_is_streamed_when_server_requires_it(server):
    import openai

    def make_chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": [choice]}

    calls = [
        {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a"'}},
        {"function": {"arguments": ": 1}"}},
    ]
    chunks = [make_chunk({"role": "assistant", "content": "It is"}), make_chunk({"content": " 4."})]
    chunks += [*(make_chunk({"tool_calls": [{"index": 0} | call]}) for call in calls), make_chunk({}, "tool_calls")]
    chunks.append(make_chunk({}) | {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2}})
    failure = MockFailure(400, "Requests with max_tokens > 4096 must have stream=true")
    server.script = lambda call: (
        MockStream(chunks[:2] if call.attempt == 1 else chunks) if "stream" in call.body else failure
    )
    row = server.openai()("q")
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="k") as client,
        client.chat.completions.stream(model="mock", messages=MESSAGES) as stream,
    ):
        expected = parse_choice(stream.get_final_completion().choices[0].to_dict())
    assert {name: row.get(name) for name in expected} == expected
    assert (row["output"], row["output_tokens"], row["retries"]) == ("It is 4.", 2, 1)


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="needs TCP_KEEPIDLE")
def test_connection_sends_keepalive_probes(server, monkeypatch):
    sockets, options, create_socket = [], [], http_transport.create_keepalive_socket
    monkeypatch.setattr(
        http_transport, "create_keepalive_socket", lambda info: sockets.append(create_socket(info)) or sockets[0]
    )

    def script(call):
        names = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)]
        options.extend(sockets[0].getsockopt(*name) for name in names)
        return "fine"

    server.script = script
    server.openai()("q")
    assert options == [1, 60]


@pytest.fixture
def set_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.mark.parametrize(
    "no_proxy", ["", "example.com", "a.test, *", "*.example.com", "10.0.0.0/8", "https://api.example.com"]
)
@pytest.mark.parametrize(
    "variables",
    [
        {"ALL_PROXY": "proxy.test:1"},
        {"https_proxy": "http://proxy.test:1", "ALL_PROXY": "b.test"},
        {"HTTP_PROXY": "b.test"},
    ],
)
def test_proxy_is_chosen_as_by_sdks(set_proxies, variables, no_proxy):
    from httpx2 import URL
    from httpx2._utils import URLPattern, get_environment_proxies

    set_proxies(**variables, NO_PROXY=no_proxy)
    mounts = sorted(
        ((URLPattern(key), proxy) for key, proxy in get_environment_proxies().items()), key=lambda mount: mount[0]
    )
    for endpoint in ("https://api.example.com/v1", "https://10.1.2.3/v1", "https://notexample.com"):
        expected = next((proxy for pattern, proxy in mounts if pattern.matches(URL(endpoint))), None)
        assert http_transport.resolve_proxy(endpoint) == expected


def test_request_goes_through_proxy_without_scheme(server, set_proxies, monkeypatch):
    monkeypatch.setattr(http_transport, "LOOPBACK_HOSTS", ())
    with MockServer(lambda call: "from the proxy") as proxy:
        set_proxies(ALL_PROXY=proxy.url.removeprefix("http://"))
        assert server.openai()("q")["output"] == "from the proxy" and not server.calls
        set_proxies(ALL_PROXY=proxy.url.replace("http://", "socks5://me:hush@"))
        with pytest.raises(et.InputError, match=r"^the environment sets a socks5 proxy, which is not supported; set"):
            server.openai()("q")


@pytest.mark.parametrize(
    ("url", "source"),
    [
        ("data:image/png;base64,AAAA", {"type": "base64", "media_type": "image/png", "data": "AAAA"}),
        ("https://example.com/a.png", {"type": "url", "url": "https://example.com/a.png"}),
    ],
)
def test_image_part_is_converted_between_all_formats(server, url, source):
    contents = {
        "openai": [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}],
        "responses": [{"type": "input_text", "text": "What?"}, {"type": "input_image", "image_url": url}],
        "anthropic": [{"type": "text", "text": "What?"}, {"type": "image", "source": source}],
    }
    expected = contents | {"responses": [contents["responses"][0], contents["responses"][1] | {"detail": "auto"}]}
    for provider in contents:
        for content in contents.values():
            getattr(server, provider)()({"input": [{"role": "user", "content": content}]})
            assert server.calls[-1].prompt == expected[provider]
