"""Plain functions as systems."""

import asyncio
import sqlite3
import sys
import threading

import numpy as np
import pytest

import evaltools as et


def echo_input(case):
    return case["input"]


def test_function_never_receives_answer_key(run_directory):
    answer_key = {
        "reference": "a",
        "must_contain": "a",
        "expected_sources": ["d"],
        "tests": "x",
        "expected_tone": "dry",
    }
    received_cases = []
    cases = [{"question": "q", "gold": "b", "topic": "t"} | answer_key]
    et.generate(
        cases,
        lambda case: received_cases.append(case) or "",
        to=run_directory,
        columns={"question": "input", "gold": "reference"},
    )
    assert received_cases == [{"id": "1", "capability": "all", "input": "q", "topic": "t"}]


def test_function_run_directory_requires_resume(run_directory, cases):
    et.generate(cases, echo_input, to=run_directory, limit=2)
    with pytest.raises(et.InputError, match="resume=True"):
        et.generate(cases, echo_input, to=run_directory)
    with pytest.raises(et.InputError, match='function was "echo_input"'):
        et.generate(cases, lambda case: "", to=run_directory, resume=True)
    assert et.generate(cases, echo_input, to=run_directory, resume=True).attempts.height == 12


def test_only_prompt_columns_invalidate_cached_output(run_directory, cases):
    run = et.generate(cases, echo_input, to=run_directory)
    cases[0] |= {"capability": "new", "cluster": "k", "notes": "checked", "must_contain": "other"}
    cases[1]["context"] = "a passage"
    assert et.score(cases, run).verdicts["outcome"].to_list()[:3] == ["fail", "missing", "pass"]
    assert et.generate(cases, echo_input, to=run_directory, resume=True).attempts["id"].to_list()[12:] == ["c1"]


def make_raising_system(error):
    def system(case):
        raise error

    return system


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize(
    ("system", "error"),
    [
        (make_raising_system(KeyError("plan")), "KeyError: 'plan' (test_function.py line"),
        (make_raising_system(StopIteration()), "StopIteration"),
        (make_raising_system(asyncio.CancelledError()), "CancelledError"),
        (make_raising_system(ValueError("bad key sk-abcdefgh12345678")), "bad key [redacted]"),
        (lambda case: sys.exit(3), "SystemExit: 3"),
        (lambda case: None, "the system returned None"),
        (lambda case: {"answer": "a"}, "a dict with the keys ['answer']"),
        (lambda case: {"output": "a", "status": "great"}, "use ok, truncated, timeout or error"),
        (lambda case: {"output": "a", "output_tokens": -1}, "use a whole number from 0"),
        (lambda case: {"output": "a", "retrieved": [{"id": 1}]}, "give the ids alone"),
        (lambda case: {"output": "a", "Tool Calls": ["refund"]}, "tool_calls"),
        (lambda case: {"error": "no index"}, "no index"),
    ],
)
def test_exception_or_invalid_result_affects_only_its_case(run_directory, cases, system, error, concurrency):
    run = et.generate(
        cases[:3],
        lambda case: system(case) if case["id"] == "c1" else "fine",
        to=run_directory,
        concurrency=concurrency,
    )
    assert run.outputs["status"].to_list() == ["ok", "error", "ok"]
    assert error in run.outputs["error"][1]


def test_returned_row_keeps_custom_columns(run_directory, cases):
    row = {
        "id": "other",
        "output": {"a": 1},
        "output_tokens": np.int64(3),
        "retries": 2,
        "score": float("nan"),
        "route": "faq",
    }
    run = et.generate(cases[:1], lambda case: row, to=run_directory)
    assert run.outputs.select("id", "output", "output_tokens", "retries", "route").row(0) == (
        "c0",
        '{"a":1}',
        3,
        2,
        "faq",
    )
    assert b"NaN" not in run.raw_bytes


def test_sync_function_runs_on_caller_thread(run_directory, cases):
    database = sqlite3.connect(":memory:")
    run = et.generate(cases, lambda case: database.execute("select ?", [case["input"]]).fetchone()[0], to=run_directory)
    database.close()
    assert run.outputs["output"].to_list() == [case["input"] for case in cases]


def test_functions_run_concurrently_if_async_or_configured(tmp_path, cases):
    thread_barrier, task_barrier = threading.Barrier(4), asyncio.Barrier(12)

    class Bot:
        async def __call__(self, case):
            return str(await task_barrier.wait())

    runs = [
        et.generate(cases, lambda case: str(thread_barrier.wait(30)), to=tmp_path / "threads", concurrency=4),
        # Twice, as a barrier, like an HTTP client, is bound to the first loop that uses it.
        *(et.generate(cases, Bot(), to=tmp_path / name, timeout=30) for name in "ab"),
    ]
    assert [run.outputs["output"].n_unique() for run in runs] == [4, 12, 12]
    assert all(set(run.outputs["status"]) == {"ok"} for run in runs)


def test_blocked_function_times_out_and_run_continues(run_directory, cases):
    release_event = threading.Event()
    run = et.generate(
        cases[:3], lambda case: str(case["id"] == "c1" and release_event.wait()), to=run_directory, timeout=0.5
    )
    release_event.set()
    assert run.outputs["status"].to_list() == ["ok", "timeout", "ok"]


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, et.RunAborted])
def test_function_can_abort_run(run_directory, cases, error_type, timeout):
    with pytest.raises(error_type, match=r"5 of 12 outputs are stored.*resume=True"):
        et.generate(
            cases,
            lambda case: make_raising_system(error_type())(case) if case["id"] == "c5" else "",
            to=run_directory,
            timeout=timeout,
        )
    run = et.generate(cases, lambda case: "", to=run_directory, resume=True)
    assert run.attempts.height == 12


def test_each_sample_receives_copy_of_case(run_directory):
    run = et.generate([{"input": "q", "tags": ["a"]}], lambda case: case["tags"].pop(), to=run_directory, samples=3)
    assert run.outputs["output"].to_list() == ["a"] * 3


def test_function_can_request_retry_and_call_another_system(server, run_directory, cases):
    failures = [et.systems.Transient("busy")]

    def system(case):
        if failures:
            raise failures.pop()
        return server.openai()(case)

    assert et.generate(cases[:1], system, to=run_directory).outputs.select("output", "retries").row(0) == (
        "echo: q0",
        1,
    )


@pytest.mark.parametrize("system", ["gpt-4o", lambda: "", lambda case, more: "", et.systems.OpenAI])
def test_invalid_system_is_rejected_before_writing(run_directory, cases, system):
    with pytest.raises(et.InputError, match="system"):
        et.generate(cases, system, to=run_directory)
    assert not run_directory.exists()


def test_api_key_in_function_error_is_redacted(run_directory, cases):
    def system(case):
        raise (et.systems.Transient if case["id"] == "c0" else et.RunAborted)("sk-abcdefghijklmnop is busy")

    with pytest.raises(et.RunAborted, match=r"^\[redacted\] is busy"):
        et.generate(cases, system, to=run_directory, retries=0)
    assert et.open_run(run_directory).outputs["error"].to_list() == ["[redacted] is busy"]


@pytest.mark.parametrize(("finish_reason", "expected"), [("MAX_TOKENS", "truncated"), ("STOP", "ok")])
def test_status_is_derived_from_finish_reason_ignoring_case(run_directory, finish_reason, expected):
    run = et.generate([{"input": "q"}], lambda case: {"output": "a", "finish_reason": finish_reason}, to=run_directory)
    assert run.outputs["status"].to_list() == [expected]


def test_api_key_in_returned_error_fields_is_redacted(run_directory):
    text = "denied for sk-abcdefghijklmnop"
    row = {"output": text, "status": "error", "traceback": text}
    run = et.generate([{"input": "q"}], lambda case: row, to=run_directory)
    assert run.raw_bytes.count(b"denied for [redacted]") == 2 and b"sk-abc" not in run.raw_bytes
