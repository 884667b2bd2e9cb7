"""A loopback server that implements OpenAI's and Anthropic's APIs, with scripted failures.

    with MockServer(lambda call: "Paris") as server:
        et.generate(cases, server.openai(), to=run_directory)
        assert len(server.calls) == len(cases)

The script gets a `Call` and returns text, a `MockReply`, a `MockFailure`, a `MockStream`,
DROP_CONNECTION, TRUNCATE_RESPONSE or HANG_REQUEST.
"""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

import evaltools as et

DROP_CONNECTION, TRUNCATE_RESPONSE, HANG_REQUEST = object(), object(), object()
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


@dataclass
class Call:
    body: dict
    headers: dict
    time: float
    attempt: int = 0
    """How many calls before this one had the same prompt."""

    @property
    def prompt(self):
        item = (self.body.get("messages") or self.body["input"])[-1]
        return item.get("content", item.get("output"))


@dataclass
class MockReply:
    """`message` and `usage` are merged into the provider's own fields; `usage=None` leaves it out."""

    text: str | None = ""
    finish_reason: str | None = "stop"
    tool_calls: list = field(default_factory=list)
    message: dict = field(default_factory=dict)
    usage: dict | None = field(default_factory=dict)
    model: str | None = None
    delay: float = 0

    def openai(self, model):
        calls = [{"id": "c", "type": "function", "function": call} for call in self.tool_calls]
        message = {"role": "assistant", "content": self.text, "tool_calls": calls or None} | self.message
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": self.model or model,
            "choices": [{"index": 0, "message": message, "finish_reason": self.finish_reason}],
            "usage": self._build_openai_usage(prompt_tokens=10, completion_tokens=5),
        }

    def responses(self, model):
        content = [{"type": "output_text", "text": self.text, "annotations": []}] if self.text else []
        message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
        calls = [{"type": "function_call", "call_id": "c"} | call for call in self.tool_calls]
        cause = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(self.finish_reason)
        usage = self._build_openai_usage(input_tokens=10, output_tokens=5)
        details = {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": self.model or model,
            "status": "incomplete" if cause else "completed",
            "incomplete_details": cause and {"reason": cause},
            "output": [message, *calls],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage and details | usage,
        } | self.message

    def build_body(self, path, model):
        builders = {"/v1/messages": self.anthropic, "/v1/responses": self.responses}
        return builders.get(path, self.openai)(model)

    def anthropic(self, model):
        text = [{"type": "text", "text": self.text}] if self.text else []
        tool_blocks = [
            {"type": "tool_use", "id": "c", "name": call["name"], "input": call["arguments"]}
            for call in self.tool_calls
        ]
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.model or model,
            "content": text + tool_blocks,
            "stop_reason": _STOP_REASONS.get(self.finish_reason, self.finish_reason),
            "usage": self._build_usage(input_tokens=10, output_tokens=5),
        } | self.message

    def _build_openai_usage(self, **counts):
        usage = self._build_usage(**counts)
        return usage and {"total_tokens": sum(usage[name] or 0 for name in counts)} | usage

    def _build_usage(self, **counts):
        return None if self.usage is None else counts | self.usage


@dataclass
class MockFailure:
    """An error reply. `raw_body` replaces its JSON body."""

    status: int
    message: str = "it failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)
    raw_body: str | None = None

    @property
    def text(self):
        return self.raw_body or json.dumps({"error": {"message": self.message, "type": self.code, "code": self.code}})


@dataclass
class MockStream:
    """A reply in server-sent events."""

    events: list


class MockServer:
    def __init__(self, script=lambda call: f"echo: {call.prompt}"):
        self.script, self.calls, self.max_concurrent_requests = script, [], 0
        self._active_request_count, self._attempt_counts = 0, {}

    def openai(self, model="mock", **settings):
        return et.systems.OpenAI(model, **{"base_url": f"{self.url}/v1", "api_key": "test-key"} | settings)

    def anthropic(self, model="mock", **settings):
        return et.systems.Anthropic(model, **{"base_url": self.url, "api_key": "test-key"} | settings)

    def responses(self, model="mock", **settings):
        return self.openai(model, api="responses", **settings)

    @property
    def prompts(self):
        return [call.prompt for call in self.calls]

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(started),), daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self, started):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application()
        app.add_routes(self._list_routes())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        started.set()
        await self._closing.wait()
        await runner.cleanup()

    def _list_routes(self):
        return [web.post(path, self._handle) for path in ("/v1/chat/completions", "/v1/responses", "/v1/messages")]

    def _record_call(self, body, headers):
        call = Call(body, {name.lower(): value for name, value in headers.items()}, time.monotonic())
        key = json.dumps(call.prompt)
        call.attempt = self._attempt_counts[key] = self._attempt_counts.get(key, -1) + 1
        self.calls.append(call)
        return call

    async def _handle(self, request):
        call = self._record_call(await request.json(), request.headers)
        self._active_request_count += 1
        self.max_concurrent_requests = max(self.max_concurrent_requests, self._active_request_count)
        try:
            return await self._respond(request, call, self.script(call))
        finally:
            self._active_request_count -= 1

    async def _respond(self, request, call, action):
        if action is HANG_REQUEST:
            await self._closing.wait()
        if action in (HANG_REQUEST, DROP_CONNECTION, TRUNCATE_RESPONSE):
            if action is TRUNCATE_RESPONSE:
                request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [{"mess')
            request.transport.close()
            return web.Response()
        if isinstance(action, MockFailure):
            return web.json_response(text=action.text, status=action.status, headers=action.headers)
        if isinstance(action, MockStream):
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in action.events]
            text = "".join(
                f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, action.events, strict=True)
            )
            return web.Response(text=text, content_type="text/event-stream")
        reply = MockReply(action) if isinstance(action, str) else action
        await asyncio.sleep(reply.delay)
        return web.json_response(reply.build_body(request.path, call.body["model"]))
