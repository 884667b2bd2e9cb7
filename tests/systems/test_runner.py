"""Retrying a reply that `reply_validator` rejects, as judges do."""

import evaltools as et
from evaltools.systems import event_loop
from evaltools.systems.generation import GenerationPlan, generate_missing_outputs
from evaltools.systems.runner import RunnerOptions, generate_single_output

OPTIONS = RunnerOptions(
    reply_validator=lambda case, row: None if row["output"] == "YES" else "Reply YES or NO.", reasks=2
)


def reply_after_feedback(call):
    if call.prompt.startswith("stubborn"):
        return "<think>YES</think>Perhaps"
    return "<think>Hm</think>YES" if call.prompt.endswith("Reply YES or NO.") else "Perhaps"


def test_invalid_reply_is_retried_and_then_cached(server, run_directory):
    server.script = reply_after_feedback
    cases = et.read_cases([{"input": "learns"}, {"input": "stubborn"}])
    for _ in range(2):
        run = generate_missing_outputs(run_directory, cases, server.openai(), GenerationPlan(), OPTIONS)
        assert len(server.calls) == 5
    assert run.outputs.select("output", "status", "retries", "invalid").rows() == [
        ("YES", "ok", 1, None),
        ("Perhaps", "ok", 2, "Reply YES or NO."),
    ]


def test_single_output_uses_reply_validator(server):
    server.script = reply_after_feedback
    row = event_loop.run_coroutine(
        generate_single_output(server.anthropic(), {"input": [{"role": "user", "content": "learns"}]}, OPTIONS)
    )
    assert (row["output"], row["reasoning"], row["retries"]) == ("YES", "Hm", 1)
