"""Requests a second through `generate`, against a bare aiohttp loop on the same loopback server.

python benchmarks/generation.py [--requests 2000] [--concurrency 64] [--latency 0.05] [--rounds 5]

The server runs in its own process. `generate` is timed whole: reading the cases, every request, the run
folder and reading it back. One small run beforehand leaves out imports.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import statistics
import tempfile
import time
from functools import partial

import aiohttp
from aiohttp import web

import evaltools as et

REPLY = json.dumps(
    {
        "model": "mock",
        "choices": [{"message": {"role": "assistant", "content": "word " * 60}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 60},
    }
)


def serve(listener: socket.socket, latency: float) -> None:
    async def answer(request: web.Request) -> web.Response:
        await request.read()
        await asyncio.sleep(latency)
        return web.json_response(text=REPLY)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, print=None, access_log=None)


def run_bare_client(url: str, cases: list[dict[str, str]], concurrency: int) -> int:
    queue, answers = iter(cases), []

    async def work(session: aiohttp.ClientSession) -> None:
        for case in queue:
            body = {"model": "mock", "messages": [{"role": "user", "content": case["input"]}]}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                answers.append((await response.json())["choices"][0]["message"]["content"])

    async def run_all_requests() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=concurrency)) as session:
            await asyncio.gather(*(work(session) for _ in range(concurrency)))

    asyncio.run(run_all_requests())
    return len(answers)


def run_evaltools(url: str, cases: list[dict[str, str]], concurrency: int) -> int:
    with tempfile.TemporaryDirectory() as directory:
        system = et.systems.OpenAI("mock", base_url=url, api_key="none")
        run = et.generate(cases, system, to=directory, concurrency=concurrency, progress=False)
        return run.outputs.filter(status="ok").height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"requests": 2000, "concurrency": 64, "latency": 0.05, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    cases = [{"id": str(n), "input": f"What is {n} plus {n}?"} for n in range(options.requests)]
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=serve, args=(listener, options.latency), daemon=True).start()
    clients = {"bare aiohttp": partial(run_bare_client, url), "et.generate": partial(run_evaltools, url)}
    for client in clients.values():
        client(cases[:8], 8)
    rates: dict[str, list[float]] = {name: [] for name in clients}
    cpu = dict.fromkeys(clients, 0.0)
    for _ in range(options.rounds):
        for name, client in clients.items():
            wall, used = time.perf_counter(), time.process_time()
            assert client(cases, options.concurrency) == len(cases)
            rates[name].append(len(cases) / (time.perf_counter() - wall))
            cpu[name] += (time.process_time() - used) / len(cases) / options.rounds
    medians = {name: statistics.median(result) for name, result in rates.items()}
    for name, rate in medians.items():
        print(f"{name:14}{rate:7,.0f} requests/s  {cpu[name] * 1e6:6,.0f} µs of CPU each")
    print(f"ratio {medians['et.generate'] / medians['bare aiohttp']:.2f} (medians of {options.rounds} rounds)")


if __name__ == "__main__":
    main()
