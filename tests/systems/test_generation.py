"""The run directory as a cache: no billed output is lost, requested twice or wrongly reused."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

import evaltools as et
from tests.mock_server import HANG_REQUEST, MockFailure, MockReply

PRICES = {"input": 10_000, "output": 180_000}
"""At these prices, each reply of the mock server costs 1."""
PROGRAM = """
import sys, evaltools as et
cases = [{"id": n, "input": f"q{n}", "must_contain": f"q{n}"} for n in range(200)]
et.generate(cases, et.systems.OpenAI("mock", base_url=sys.argv[1] + "/v1"), to=sys.argv[2], concurrency=8)
"""
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def read_files(run_directory):
    return {path.name: path.read_bytes() for path in run_directory.iterdir()}


def stall_after(server, reply_count):
    """Reply to `reply_count` calls, then hang. Return an event that is set when all 8 workers are blocked."""
    stalled = threading.Event()

    def script(call):
        if len(server.calls) == reply_count + 8:
            stalled.set()
        return HANG_REQUEST if len(server.calls) > reply_count else call.prompt

    server.script = script
    return stalled


def complete_run(server, run_directory):
    server.script = lambda call: call.prompt
    cases = [{"id": n, "input": f"q{n}", "must_contain": f"q{n}"} for n in range(200)]
    return et.generate(cases, server.openai(), to=run_directory)


@requires_posix
def test_killed_run_resumes_with_one_output_per_case(server, run_directory):
    stalled = stall_after(server, 90)
    with subprocess.Popen([sys.executable, "-c", PROGRAM, server.url, run_directory]) as child:
        try:
            assert stalled.wait(120)
            with pytest.raises(et.InputError, match="another process"):
                et.generate([{"id": 1, "input": "q1"}], server.openai(), to=run_directory)
        finally:
            child.kill()
    with (run_directory / "raw_outputs.jsonl").open("ab") as raw:
        raw.write('{"id":"199","sample":0,"output":"é'.encode()[:-1])
    assert et.score(run_directory).report["outcomes"]["missing"] == 110
    run = complete_run(server, run_directory)
    lines = [json.loads(line) for line in (run_directory / "raw_outputs.jsonl").read_bytes().splitlines()]
    assert sorted(int(line["id"]) for line in lines) == list(range(200))
    assert Counter(Counter(server.prompts).values()) == {1: 192, 2: 8}
    micro = et.score(run).report["micro"]
    assert (micro["n"], micro["passed"]) == (200, 200)


@requires_posix
def test_interrupt_preserves_outputs_and_gives_resume_hint(server, run_directory):
    stalled = stall_after(server, 30)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=lambda: stalled.wait(60) and os.kill(os.getpid(), signal.SIGINT)).start()
    cases = [{"id": n, "input": f"q{n}"} for n in range(200)]
    try:
        with pytest.raises(KeyboardInterrupt, match=r"30 of 200 outputs are stored.*run it again"):
            et.generate(cases, server.openai(), to=run_directory, concurrency=8)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert complete_run(server, run_directory).attempts.height == 200
    assert len(server.calls) == 208


@requires_posix
def test_full_disk_preserves_written_outputs(server, run_directory):
    limited_program = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))" + PROGRAM
    result = subprocess.run(
        [sys.executable, "-B", "-c", limited_program, server.url, run_directory], capture_output=True, text=True
    )
    stored_bytes = (run_directory / "raw_outputs.jsonl").read_bytes()
    assert "WriteAborted: cannot write to" in result.stderr
    assert f"{len(stored_bytes.splitlines())} of 200 outputs are stored" in result.stderr
    assert stored_bytes.endswith(b"}\n") and len(stored_bytes) > 19_000
    run = complete_run(server, run_directory)
    assert run.raw_bytes.startswith(stored_bytes) and run.attempts.height == 200
    assert len(server.calls) <= 208


def test_complete_last_line_without_newline_is_preserved(server, run_directory, cases):
    run = et.generate(cases, server.openai(), to=run_directory, limit=3)
    (run_directory / "raw_outputs.jsonl").write_bytes(run.raw_bytes.rstrip())
    assert et.generate(cases, server.openai(), to=run_directory).attempts.height == len(server.calls) == 12


def test_complete_run_makes_no_request_and_changes_no_file(server, run_directory, cases):
    server.script = lambda call: MockReply("cut", "length" if call.prompt == "q1" else "stop")
    first = et.generate(cases, server.openai(), to=run_directory)
    expected_files = read_files(run_directory)
    for source in (cases, first, run_directory):
        assert et.generate(source, server.openai(), to=run_directory).outputs.equals(first.outputs)
    assert len(server.calls) == 12 and read_files(run_directory) == expected_files


def test_only_failed_and_changed_cases_are_requested_again(server, run_directory, cases):
    server.script = lambda call: MockFailure(400) if (call.prompt, call.attempt) == ("q0", 0) else call.prompt
    et.generate(cases, server.openai(), to=run_directory)
    cases[1]["input"] = "reworded"
    cases[2]["tools"] = [{"name": "refund"}]
    cases[3] |= {"must_contain": "corrected", "capability": "new", "topic": "unsent"}
    server.calls.clear()
    run = et.generate([*cases[:11], {"id": "c12", "input": "q12"}], server.openai(), to=run_directory)
    assert sorted(server.prompts) == ["q0", "q12", "q2", "reworded"]
    assert run.outputs.select("output", "retries").rows()[:2] == [("q0", 1), ("reworded", 0)]
    assert (run.outputs.height, run.attempts.height) == (12, 16)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"prompt": "Q: {{ input }}"},
        {"system_prompt": "Be brief."},
        {"max_tokens": 8},
        {"temperature": 0.5},
        {"seed": 1},
        {"extra": {"reasoning_effort": "low"}},
        {"tools": [{"name": "refund"}]},
    ],
)
def test_changed_settings_are_rejected(server, run_directory, cases, change):
    et.generate(cases[:1], server.openai(), to=run_directory)
    expected_files = read_files(run_directory)
    with pytest.raises(et.InputError, match=f"{next(iter(change))} was .* and is now"):
        et.generate(cases, server.openai(**change), to=run_directory)
    assert read_files(run_directory) == expected_files


def test_error_shows_where_long_prompts_differ(server, run_directory, cases):
    et.generate(cases[:1], server.openai(prompt="{input}" + " pad" * 99), to=run_directory)
    with pytest.raises(et.InputError, match=r"is now ….{15,25}please"):
        et.generate(cases, server.openai(prompt="{input}" + " pad" * 99 + " please"), to=run_directory)


def test_directory_of_imported_outputs_is_rejected(server, run_directory):
    et.score([{"input": "q", "output": "a", "must_contain": "a"}]).save(run_directory)
    with pytest.raises(et.InputError, match="not generated here"):
        et.generate([{"input": "q"}], server.openai(), to=run_directory)


def test_each_sample_has_distinct_seed(server, run_directory, cases):
    with pytest.raises(et.InputError, match="requires an explicit temperature"):
        et.generate(cases, server.openai(), to=run_directory, samples=3)
    assert not run_directory.exists()
    et.generate(cases[:2], server.openai(temperature=0.7, seed=5), to=run_directory)
    run = et.generate(cases[:2], server.openai(temperature=0.7, seed=5), to=run_directory, samples=3)
    assert sorted((c.prompt, c.body["seed"]) for c in server.calls) == [(q, s) for q in ("q0", "q1") for s in (5, 6, 7)]
    assert run.outputs["sample"].to_list() == [0, 1, 2] * 2


def test_limit_reuses_outputs_and_never_removes_cases(server, run_directory, cases):
    limited_run = et.generate(cases, server.openai(), to=run_directory, limit=3)
    assert et.score(limited_run).report["micro"]["n"] == et.score(run_directory).report["micro"]["n"] == 3
    full_run = et.generate(cases, server.openai(), to=run_directory)
    for source in (cases, cases[:5]):
        limited_run = et.generate(source, server.openai(), to=run_directory, limit=2)
        assert limited_run.outputs["id"].to_list() == ["c0", "c1"]
    et.score(limited_run).save()
    assert len(server.calls) == 12
    assert et.open_run(run_directory).manifest == full_run.manifest
    assert et.score(run_directory).report["micro"]["passed"] == 12


def test_limit_still_validates_prompt_for_every_case(server, run_directory, cases):
    cases = [case | {"topic": "billing"} for case in cases[:-1]] + cases[-1:]
    with pytest.raises(et.InputError, match='case "c11"'):
        et.generate(cases, server.openai(prompt="{topic}: {input}"), to=run_directory, limit=1)
    assert not server.calls and not run_directory.exists()


def test_max_cost_applies_across_calls_at_any_concurrency(server, run_directory, cases):
    for _ in range(2):
        with pytest.raises(et.RunAborted, match=r"has cost 5, and max_cost is 5.*5 of 12 outputs are stored"):
            et.generate(cases, server.openai(), to=run_directory, prices=PRICES, max_cost=5, concurrency=12)
        assert len(server.calls) == 5
    run = et.generate(cases, server.openai(), to=run_directory, max_cost=12)
    assert et.score(run).report["operations"]["cost"] == 12


def test_unenforceable_max_cost_raises(server, run_directory, cases):
    with pytest.raises(et.InputError, match="needs the prices of mock"):
        et.generate(cases, server.openai(), to=run_directory, prices={"other": PRICES}, max_cost=5)
    server.script = lambda call: MockReply(usage=None)
    with pytest.raises(et.RunAborted, match="no token counts"):
        et.generate(cases, server.openai(), to=run_directory, prices=PRICES, max_cost=5)
    assert len(server.calls) == 1


def test_change_of_responding_model_is_recorded_and_reported(server, run_directory, cases):
    server.script = lambda call: MockReply(model="mock-0301" if len(server.calls) <= 9 else "mock-0613")
    run = et.generate(cases, server.openai(), to=run_directory, concurrency=1)
    assert (run.manifest["model"], run.manifest["answered_by"]) == ("mock", ["mock-0301", "mock-0613"])
    assert et.score(run).report["models"] == {"mock-0301": 9, "mock-0613": 3}
    assert "model changed during the run" in repr(et.score(run))


def test_concurrency_and_rate_limit_are_enforced(server, tmp_path, cases):
    server.script = lambda call: MockReply(delay=0.1)
    et.generate(cases, server.openai(), to=tmp_path / "a", concurrency=3)
    assert server.max_concurrent_requests == 3
    call_times = []
    et.generate(
        cases,
        lambda case: call_times.append(time.monotonic()) or "",
        to=tmp_path / "b",
        rate_limit=1200,
        concurrency=12,
    )
    assert max(call_times) - min(call_times) > 0.4


def test_generate_works_inside_running_event_loop(server, run_directory, cases):
    async def run_cell():
        return et.generate(cases, server.openai(), to=run_directory), await server.openai().acall("one")

    run, row = asyncio.run(run_cell())
    assert run.outputs.height == 12 and row["output"] == "echo: one"


def test_progress_bar_shows_counts_cost_and_remaining_time(server, run_directory, cases, capsys):
    server.script = lambda call: MockFailure(400) if call.prompt == "q0" else "fine"
    et.generate(cases, server.openai(), to=run_directory, prices=PRICES, progress=True)
    captured = capsys.readouterr()
    assert "12/12 done, 1 errors, 0 retries, spent 11.0000, 00:00 left" in captured.err and not captured.out


@pytest.mark.parametrize(
    "option",
    [
        {"samples": 0},
        {"limit": 0},
        {"concurrency": 0},
        {"timeout": -1},
        {"retries": -1},
        {"resume": "no"},
        {"prices": {"in": 1}},
    ],
)
def test_invalid_option_creates_no_directory(server, run_directory, cases, option):
    with pytest.raises(et.InputError, match=next(iter(option))):
        et.generate(cases, server.openai(), to=run_directory, **option)
    assert not run_directory.exists()


def test_failed_attempts_count_toward_cost_but_not_token_budget(server, tmp_path):
    def script(call):
        is_aborted = call.prompt == "never" or (call.prompt == "twice" and call.attempt < 2)
        return (
            MockFailure(500)
            if (call.prompt, call.attempt) == ("never", 2)
            else MockReply("a", "error" if is_aborted else "stop")
        )

    server.script = script
    cases = [{"input": text, "token_budget": 5} for text in ("once", "twice", "never")]
    retried, unretried = (
        et.score(
            et.generate(cases, server.openai(), to=tmp_path / name, prices=PRICES, retries=n), scorers=["token_budget"]
        )
        for name, n in (("retried", 2), ("smooth", 0))
    )
    assert retried.verdicts["outcome"].to_list() == ["pass", "pass", "error"]
    assert retried.costs.to_list() == pytest.approx([1, 3, 2])
    assert [retried.report["operations"][name] for name in ("tokens", "cost")] == [90, 6]
    assert et.load(retried.save()).report == retried.report
    assert et.compare(unretried, retried).report["operations"]["output_tokens"]["delta"] == pytest.approx(5)


def test_failed_attempt_tokens_do_not_replace_missing_usage(server, run_directory, cases):
    server.script = lambda call: MockReply(usage=None) if call.attempt else MockReply(finish_reason="abort")
    operations = et.score(et.generate(cases, server.openai(), to=run_directory, prices=PRICES)).report["operations"]
    assert (operations["tokens"], operations["cost"]) == (None, None)


def test_to_must_be_path(server, cases):
    with pytest.raises(et.InputError, match="to must be the path"):
        et.generate(cases, server.openai(), to=None)
