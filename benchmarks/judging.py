"""A hosted judge beside pydantic-evals' LLMJudge, with 32 requests in flight to a loopback server with no latency."""

import json
import multiprocessing
import socket
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from aiohttp import web
from suites import evaluate_with_peer, read_output_texts, write_suite
from workloads import OUTPUT_DIRECTORY, Peer, Workload, measure_cold_seconds, run_workloads

import evaltools as et

CONCURRENCY = 32
PEER_CASE_COUNT = 500
"""The peer's time is scaled from this many cases."""


def serve_verdicts(listener: socket.socket) -> None:
    async def send_verdict(request: web.Request) -> web.Response:
        message = {"role": "assistant", "content": json.dumps({"rationale": "It is on topic.", "label": "YES"})}
        if tools := (await request.json()).get("tools"):  # the peer asks for its verdict as a tool call
            arguments = json.dumps({"reason": "It is on topic.", "pass": True, "score": 1})
            function = {"name": tools[0]["function"]["name"], "arguments": arguments}
            message |= {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        body = {"id": "1", "object": "chat.completion", "created": 1, "model": "mock"}
        usage = {"prompt_tokens": 300, "completion_tokens": 20, "total_tokens": 320}
        return web.json_response(
            body | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
        )

    application = web.Application()
    application.router.add_post("/v1/chat/completions", send_verdict)
    web.run_app(application, sock=listener, print=None, access_log=None)


@cache
def start_server() -> str:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        multiprocessing.get_context("spawn").Process(target=serve_verdicts, args=(listener,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def judge_with_peer(cases: list[dict], url: str) -> None:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_evals.evaluators import LLMJudge

    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=url, api_key="none"))
    judge = LLMJudge("The answer addresses the question.", model, include_input=True)
    evaluate_with_peer(cases, read_output_texts("candidate.jsonl").get, judge, CONCURRENCY)


def build_workloads(size: int) -> Iterator[Workload]:
    cases, url = write_suite(size), start_server()
    et.score("cases.jsonl", "candidate.jsonl", ["contains"]).save("candidate")
    Path("eval.toml").write_text(
        f'judgments = "{OUTPUT_DIRECTORY}"\n'
        f'[judges.relevance]\nsystem = {{ provider = "openai", model = "mock", base_url = "{url}" }}\n'
    )
    judge = et.judges.get("relevance", et.systems.OpenAI("mock", base_url=url, api_key="none"))

    def run_judge(directory: str = OUTPUT_DIRECTORY) -> dict:
        judgments = et.judge("candidate", judge, to=directory, concurrency=CONCURRENCY)
        report = et.score("candidate", scorers=[judgments]).report
        assert report["micro"]["passed"] == size
        return report

    judge_with_peer(cases[:2], url)
    sample = cases[:PEER_CASE_COUNT]
    measure_peer = cache(lambda: measure_cold_seconds(lambda: judge_with_peer(sample, url)) * size / len(sample))
    peer = Peer("pydantic-evals LLMJudge", "pydantic_evals, pydantic_ai.models.openai", measure_peer)
    yield Workload("hosted judge", run_judge, ["judge", "candidate", "--concurrency", str(CONCURRENCY)], peer)
    run_judge("cached")
    yield Workload("hosted judge, cached", lambda: run_judge("cached"), None, peer)


if __name__ == "__main__":
    run_workloads(build_workloads)
