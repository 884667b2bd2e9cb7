"""Failures after which a later call must finish the run, without paying twice or exceeding `max_cost`."""

import pytest

import evaltools as et
from evaltools.gating import rounds
from evaltools.systems import batch_submission, withheld_errors
from tests.mock_batch_server import MockBatchServer
from tests.mock_server import DROP_CONNECTION, MockFailure, MockReply

PRICES = {"input": 1000, "output": 2000}
IMAGE_ERROR = MockFailure(400, "Invalid image URL")
REFUSAL = MockFailure(400, "Blocked.", "content_filter")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(batch_submission, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(batch_submission, "SETTLING_SECONDS", 0.02)
    with MockBatchServer() as mock_server:
        yield mock_server


def make_cases(case_count, start=0):
    return [{"id": f"c{n:03}", "input": str(start + n), "must_contain": "fine"} for n in range(case_count)]


def count_statuses(run):
    return dict(run.outputs["status"].value_counts().rows())


def raise_interrupt(*arguments):
    raise et.RunAborted("interrupted")


def test_directory_with_failed_output_is_continued_until_it_fails_again(server, tmp_path):
    directory = tmp_path / "bot-20200101-000000"
    server.script = lambda call: MockFailure(500) if call.prompt == "1" else "fine"
    for is_continued in (True, False):
        et.generate(make_cases(3), server.openai(), to=directory, retries=1)
        assert (et.notebook.select_run_directory("bot", False, tmp_path) == directory) == is_continued


def test_directory_of_limited_run_is_continued(server, tmp_path):
    directory = tmp_path / "bot-20200101-000000"
    for limit, is_continued in [(1, True), (2, True), (None, False), (1, False)]:
        et.generate(make_cases(3), server.openai(), to=directory, limit=limit)
        assert (et.notebook.select_run_directory("bot", False, tmp_path) == directory) == is_continued


def test_directory_of_sequential_gate_is_not_continued(server, tmp_path):
    cases, directory = et.read_cases(make_cases(3)), tmp_path / "bot-20200101-000000"
    design, _ = rounds.prepare_design(cases, directory, 0, [])
    rounds.generate_round(cases, cases["id"].head(2), server.openai(), directory, design)
    assert et.notebook.select_run_directory("bot", False, tmp_path) != directory


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_job_that_is_listed_late_is_not_submitted_twice(server, run_directory, monkeypatch, provider):
    iter_jobs, lookups = batch_submission.BatchService.iter_candidate_jobs, []

    async def iter_jobs_from_fourth_lookup(service, batch):
        lookups.append(batch)
        if len(lookups) > 3:
            async for status in iter_jobs(service, batch):
                yield status

    monkeypatch.setattr(batch_submission, "SETTLING_SECONDS", 60)
    monkeypatch.setattr(batch_submission.BatchService, "iter_candidate_jobs", iter_jobs_from_fourth_lookup)
    server.create_actions = [DROP_CONNECTION]
    run = et.generate(make_cases(3), getattr(server, provider)(), to=run_directory, batch=True)
    assert len(server.jobs) == 1 and count_statuses(run) == {"ok": 3}


@pytest.mark.parametrize(("status", "record_count"), [(504, 1), (429, 0)])
def test_record_is_kept_while_job_may_exist(server, run_directory, status, record_count):
    server.create_actions = [MockFailure(status)]
    with pytest.raises(et.RunAborted, match="cannot create a batch job"):
        et.generate(make_cases(3), server.openai(), to=run_directory, batch=True, retries=0)
    assert len(list(run_directory.glob("pending_batches/*"))) == record_count
    assert count_statuses(et.generate(make_cases(3), server.openai(), to=run_directory, batch=True)) == {"ok": 3}


@pytest.mark.parametrize("options", [{"concurrency": 1}, {"concurrency": 16}, {"batch": True}])
@pytest.mark.parametrize("error_count", [5, 30])
def test_reproduced_rejections_become_results(server, run_directory, options, error_count):
    server.script = lambda call: "fine" if int(call.prompt) < 3 else IMAGE_ERROR
    et.generate(make_cases(3), server.openai(), to=run_directory)
    cases = make_cases(3 + error_count)
    with pytest.raises(et.RunAborted, match="a later call records the error"):
        et.generate(cases, server.openai(), to=run_directory, **options)
    assert et.open_run(run_directory).attempts.height == 3
    if error_count == 30 and options == {"concurrency": 1}:
        with pytest.raises(et.RunAborted):
            et.generate(cases, server.openai(), to=run_directory, **options)
    run = et.generate(cases, server.openai(), to=run_directory, **options)
    assert count_statuses(run) == {"ok": 3, "error": error_count}
    assert not (run_directory / withheld_errors.FILENAME).exists()


@pytest.mark.parametrize("status", [400, 403, 404])
@pytest.mark.parametrize("first_reply", [None, REFUSAL])
def test_rejections_without_any_answer_abort_every_call(server, run_directory, status, first_reply):
    server.script = lambda call: (call.prompt == "0" and first_reply) or MockFailure(status, "No")
    for _ in range(3):
        with pytest.raises(et.RunAborted, match=f"same error .HTTP {status}"):
            et.generate(make_cases(8), server.openai(), to=run_directory, concurrency=1)
    assert "error" not in count_statuses(et.open_run(run_directory))


@pytest.mark.parametrize(
    "failure",
    [
        MockFailure(403, "Request blocked by gateway"),
        MockFailure(404, "File file-abc not found"),
        MockFailure(400, "Unknown parameter: 'messages[0].seed'"),
    ],
)
@pytest.mark.parametrize("rejected_prompt", ["0", "2"])
def test_rejection_of_one_case_is_its_result(server, run_directory, failure, rejected_prompt):
    server.script = lambda call: failure if call.prompt == rejected_prompt else "fine"
    for _ in range(2):
        run = et.generate(make_cases(4), server.openai(), to=run_directory, concurrency=1)
        assert count_statuses(run) == {"ok": 3, "error": 1}


def test_stored_refusal_does_not_prevent_dropping_a_default(server, run_directory):
    unsupported = MockFailure(400, "Unsupported value: 'temperature'")
    server.script = lambda call: REFUSAL if call.prompt == "0" else unsupported if "temperature" in call.body else "ok"
    et.generate(make_cases(1), server.openai(), to=run_directory)
    run = et.generate(make_cases(3), server.openai(), to=run_directory)
    assert count_statuses(run) == {"ok": 3} and run.manifest["declined"] == {"temperature": 0}


def test_failed_reply_without_usage_has_unknown_cost(server, run_directory):
    server.script = lambda call: MockReply("fine", "something_new", usage=None) if call.prompt != "0" else "fine"
    with pytest.raises(et.RunAborted, match="max_cost cannot be enforced"):
        et.generate(make_cases(20), server.openai(), to=run_directory, prices=PRICES, max_cost=1, concurrency=1)
    assert len(server.calls) == 2
    run = et.generate(make_cases(2), server.openai(), to=run_directory)
    assert et.score(run).report["operations"].get("cost") is None


def test_batch_job_aborts_only_if_most_requests_are_rejected_alike(server, tmp_path):
    replies = {"0": "fine", "20": MockFailure(400, "Other"), "30": REFUSAL}
    server.script = lambda call: replies.get(call.prompt, IMAGE_ERROR)
    with pytest.raises(et.RunAborted, match="32 consecutive cases"):
        et.generate(make_cases(35), server.openai(), to=tmp_path / "most", batch=True)
    server.script = lambda call: "fine" if int(call.prompt) < 30 else IMAGE_ERROR
    run = et.generate(make_cases(55), server.openai(), to=tmp_path / "some", batch=True)
    assert count_statuses(run) == {"ok": 30, "error": 25}


def test_job_of_changed_cases_counts_toward_max_cost_and_is_collected(server, run_directory, monkeypatch):
    system = server.openai(max_tokens=5)
    with monkeypatch.context() as patch, pytest.raises(et.RunAborted, match="interrupted"):
        patch.setattr(batch_submission.BatchSubmitter, "wait_for_job", raise_interrupt)
        et.generate(make_cases(4), system, to=run_directory, batch=True, prices=PRICES)
    with pytest.raises(et.RunAborted, match="a pending batch job may add"):
        et.generate(make_cases(30, start=100), system, to=run_directory, max_cost=0.4)
    direct_count = len(server.calls) - 4
    assert direct_count > 0 and 4 * 0.01 + direct_count * 0.02 <= 0.4
    run = et.generate(make_cases(1, start=100), system, to=run_directory, batch=True)
    assert run.attempts.height == len(server.calls) and not (run_directory / "pending_batches").exists()
