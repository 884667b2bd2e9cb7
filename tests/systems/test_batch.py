"""`batch=True`, against mock batch services that the providers' SDKs also accept."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.systems import batch_services, batch_submission
from evaltools.systems.pending_batches import PendingBatch
from evaltools.systems.recorder import RunRecorder
from tests.makers import write_jsonl
from tests.mock_batch_server import CANCEL_REQUEST, EXPIRE_REQUEST, MockBatchServer
from tests.mock_server import DROP_CONNECTION, HANG_REQUEST, MockFailure, MockReply

each_provider = pytest.mark.parametrize("provider", ["openai", "anthropic"])
requires_posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")
PRICES = {"input": 1000, "output": 2000}
VERDICT = '{"rationale": "It does.", "label": "YES"}'


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(batch_submission, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(batch_submission, "SETTLING_SECONDS", 0.02)
    with MockBatchServer() as mock_server:
        yield mock_server


def interrupt_when_set(event, function):
    """Call `function`, send SIGINT when `event` is set, and return the message of the KeyboardInterrupt."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=lambda: event.wait(60) and os.kill(os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            function()
    finally:
        signal.signal(signal.SIGINT, handler)
    return str(caught.value)


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
def test_batch_gives_same_outputs_and_requests_at_half_cost(server, tmp_path, cases, provider):
    cases[0]["input"] += " é\u2028"
    system = getattr(server, provider)(temperature=1)
    direct = et.generate(cases, system, to=tmp_path / "direct", samples=2, prices=PRICES)
    batched = et.generate(cases, system, to=tmp_path / "batched", samples=2, prices=PRICES, batch=True)
    assert batched.outputs.drop("provider_batch_id").equals(direct.outputs.drop("latency_s"))
    bodies = [json.dumps(call.body) for call in server.calls]
    assert sorted(bodies[:24]) == sorted(bodies[24:]) and len(server.jobs) == 1
    costs = [et.score(run).report["operations"]["cost"] for run in (direct, batched)]
    assert costs == pytest.approx([24 * 0.02, 24 * 0.01])
    assert not (batched.directory / "pending_batches").exists()
    et.generate(cases, system, to=tmp_path / "batched", samples=2, batch=True)
    assert len(server.jobs) == 1


def test_submissions_equal_those_of_sdks(server, tmp_path, cases):
    import anthropic
    import openai
    from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse

    server.script = lambda call: {"q0": "fine", "q1": MockFailure(400), "q2": EXPIRE_REQUEST}[call.prompt]
    for name in ("openai", "anthropic"):
        et.generate(cases[:3], getattr(server, name)(), to=tmp_path / name, batch=True, retries=0)
    lines = server.files[server.submissions[0]["input_file_id"]]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="test-key") as client:
        file = client.files.create(file=("a.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch")
        options = {"completion_window": "24h", "metadata": server.submissions[0]["metadata"]}
        job = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", **options)
        openai.types.Batch.model_validate(server.jobs[client.batches.retrieve(job.id).id])
        assert len(client.files.content(job.error_file_id).text.splitlines()) == 2
        assert len(list(client.batches.list())) == 3
    with anthropic.Anthropic(base_url=server.url, api_key="test-key") as client:
        job = client.messages.batches.create(requests=server.submissions[1]["requests"])
        MessageBatch.model_validate(server.jobs[job.id])
        for result in client.messages.batches.results(job.id):
            MessageBatchIndividualResponse.model_validate(result.to_dict())
        assert len(list(client.messages.batches.list())) == 4
    assert server.submissions[2:] == [server.submissions[0] | {"input_file_id": file.id}, server.submissions[1]]


@each_provider
def test_only_failed_and_expired_requests_are_resubmitted(server, run_directory, cases, provider):
    first_results = {"q0": EXPIRE_REQUEST, "q1": MockFailure(500)}
    blocked = MockFailure(400, "Output blocked by content filtering policy")
    permanent_results = {"q2": MockFailure(400, "prompt is too long"), "q3": blocked, "q4": EXPIRE_REQUEST}
    server.script = lambda call: (
        ({} if call.attempt else first_results).get(call.prompt) or permanent_results.get(call.prompt, "fine")
    )
    run = et.generate(cases, getattr(server, provider)(), to=run_directory, batch=True, retries=2)
    assert {prompt: count for prompt, count in Counter(server.prompts).items() if count > 1} == {
        "q0": 2,
        "q1": 2,
        "q4": 3,
    }
    assert run.outputs.filter(status="error")["id"].to_list() == ["c2", "c4"]
    assert run.outputs.filter(id="c3").select("output", "status").rows() == [("", "ok")]
    server.calls.clear()
    et.generate(cases, getattr(server, provider)(), to=run_directory, batch=True, retries=0)
    assert server.prompts == ["q2", "q4"]


@requires_posix
@each_provider
@pytest.mark.parametrize("is_id_received", [True, False])
def test_killed_process_never_submits_twice(server, run_directory, cases, provider, is_id_received):
    system = getattr(server, provider)()
    server.is_paused, server.create_actions = True, [] if is_id_received else [HANG_REQUEST]
    program = (
        f"import evaltools as et; system = et.systems.{type(system).__name__}('mock', base_url={system.base_url!r});"
        f"et.generate({cases!r}, system, to={str(run_directory)!r}, batch=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        try:
            assert (server.polled if is_id_received else server.created).wait(120)
        finally:
            child.kill()
    (record_path,) = run_directory.glob("pending_batches/*.json")
    assert json.loads(record_path.read_text())["batch_id"] == ("batch_0" if is_id_received else None)
    server.is_paused = False
    other_cases = [case | {"input": f"other {case['input']}"} for case in cases]
    et.generate(other_cases, system, to=run_directory.with_name("other"), batch=True)  # a newer job of equal size
    run = et.generate(cases, system, to=run_directory, batch=True)
    assert len(server.jobs) == 2 and run.attempts.height == 12
    assert dict(run.outputs.select("id", "output").rows()) == {case["id"]: f"echo: {case['input']}" for case in cases}


@requires_posix
def test_interrupted_job_is_collected_and_protected_from_other_calls(server, run_directory, cases):
    server.is_paused = True
    message = interrupt_when_set(
        server.polled, lambda: et.generate(cases[:8], server.openai(), to=run_directory, batch=True)
    )
    assert "run it again to collect the results of the batch job batch_0" in message
    with pytest.raises(et.InputError, match=r"pass batch=True"):
        et.generate(cases, server.openai(), to=run_directory)
    with pytest.raises(et.InputError, match="another system"):
        et.generate(cases, server.openai("other"), to=run_directory, batch=True)
    server.is_paused = False
    cases[0]["input"] = "changed"
    for case_count in (4, 10, 12):
        run = et.generate(cases[:case_count], server.openai(), to=run_directory, batch=True)
        assert sorted(run.outputs["output"]) == sorted(f"echo: {case['input']}" for case in cases[:case_count])
    assert set(Counter(server.prompts).values()) == {1} and len(server.calls) == 13


@pytest.mark.parametrize(
    ("owner", "method", "call_count"), [(RunRecorder, "store_row", 5), (PendingBatch, "delete", 0)]
)
def test_crash_while_storing_results_duplicates_nothing(
    server, run_directory, cases, monkeypatch, owner, method, call_count
):
    original, remaining_calls = getattr(owner, method), iter(range(call_count))

    def crash_after_calls(*arguments):
        if next(remaining_calls, None) is None:
            raise MemoryError
        original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(owner, method, crash_after_calls)
        et.generate(cases[:11], server.openai(), to=run_directory, batch=True)
    assert et.generate(cases, server.openai(), to=run_directory, batch=True).attempts.height == len(server.calls) == 12
    assert not (run_directory / "pending_batches").exists()


@each_provider
@pytest.mark.parametrize("action", [DROP_CONNECTION, MockFailure(503), MockFailure(429)])
def test_failed_creation_is_retried_only_if_no_job_exists(server, run_directory, cases, provider, action):
    server.create_actions = [action]
    run = et.generate(cases, getattr(server, provider)(), to=run_directory, batch=True)
    assert len(server.jobs) == 1 and run.outputs["status"].to_list() == ["ok"] * 12


@each_provider
def test_max_cost_is_checked_before_submitting(server, run_directory, cases, provider):
    system = getattr(server, provider)(max_tokens=100)
    with pytest.raises(et.RunAborted, match=r"not submitted: with 100 tokens .* max_cost is 1.2"):
        et.generate(cases, system, to=run_directory, batch=True, prices=PRICES, max_cost=1.2)
    assert not server.jobs and not server.files
    assert et.generate(cases, system, to=run_directory, batch=True, max_cost=2).outputs.height == 12


def test_job_that_fails_as_a_whole_records_no_attempt(server, run_directory, cases):
    def assert_aborts(message):
        with pytest.raises(et.RunAborted, match=message):
            et.generate(cases, server.openai(), to=run_directory, batch=True)
        assert et.open_run(run_directory).raw_bytes == b"" and not (run_directory / "pending_batches").exists()

    server.create_actions = [MockFailure(400, "Billing hard limit has been reached", "billing_hard_limit_reached")]
    assert_aborts("cannot pay")
    server.job_error = "Enqueued token limit reached"
    assert_aborts("batch_0 failed .Enqueued token limit reached")
    server.job_error, server.script = None, lambda call: MockFailure(400, "This model takes no system message")
    assert_aborts("12 consecutive cases were rejected")


@each_provider
def test_canceled_job_stores_finished_outputs_and_is_not_resubmitted(server, run_directory, cases, provider):
    server.script = lambda call: "fine" if call.prompt < "q3" else CANCEL_REQUEST
    with pytest.raises(et.RunAborted, match=r"was canceled\. 5 of 12 outputs"):
        et.generate(cases, getattr(server, provider)(), to=run_directory, batch=True)
    assert len(server.jobs) == 1 and et.open_run(run_directory).attempts.height == 5


def test_rejected_default_is_dropped_and_large_batch_is_split(server, run_directory, cases, monkeypatch):
    monkeypatch.setattr(batch_services.OpenAIBatchService, "max_request_count", 5)
    server.script = lambda call: (
        MockFailure(400, "Unsupported value: 'temperature'") if "temperature" in call.body else "fine"
    )
    run = et.generate(cases, server.openai(), to=run_directory, batch=True)
    assert [job["request_counts"]["total"] for job in server.jobs.values()] == [5, 5, 2] * 2
    assert run.attempts["status"].to_list() == ["ok"] * 12 and run.manifest["declined"] == {"temperature": 0}


def test_batch_needs_hosted_system(run_directory, cases):
    with pytest.raises(et.InputError, match="needs a system with a batch service"):
        et.generate(cases, lambda case: "", to=run_directory, batch=True)
    assert not run_directory.exists()


@requires_posix
@each_provider
def test_judge_batch_resumes_and_retries_invalid_reply(server, run_directory, provider):
    rows = [{"input": f"q{n}", "output": f"a{n}"} for n in range(4)]
    judge = et.judges.get("relevance", getattr(server, provider)())
    server.script = lambda call: "Maybe." if len(server.calls) == 1 else MockReply(VERDICT)
    server.is_paused = True
    interrupt_when_set(server.polled, lambda: et.judge(rows, judge, to=run_directory, batch=True))
    server.is_paused = False
    judgments = et.judge(rows, judge, to=run_directory, batch=True, prices=PRICES)
    assert judgments.table["label"].to_list() == ["YES"] * 4 and (len(server.jobs), len(server.calls)) == (2, 5)
    assert judgments.spend.cost == pytest.approx(5 * 0.01)


def test_command_line_submits_batch(server, tmp_path, cases, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "cases.jsonl", cases)
    config = f'cases = "cases.jsonl"\n[systems.a]\nprovider = "openai"\nmodel = "m"\nbase_url = "{server.url}/v1"\n'
    (tmp_path / "eval.toml").write_text(config)
    assert main(["run", "--batch"]) == 0
    assert len(server.jobs) == 1 and et.load("runs/a").report["micro"]["passed"] == 12
