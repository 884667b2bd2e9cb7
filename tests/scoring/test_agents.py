"""Reliability, operations, comparison and display of the recorded agent."""

import json
from itertools import combinations

import pytest

import evaltools as et
from evaltools.runs import store
from evaltools.views.transcripts import align_calls
from tests.tables.test_transcripts import ANSWER, CHAT

DATA = et.example.HOME / "data" / "agent"


@pytest.fixture(scope="module")
def comparison():
    return et.compare(*(et.score(DATA / "cases.jsonl", DATA / f"{name}.jsonl") for name in ("baseline", "candidate")))


def test_pass_hat_k_equals_enumeration_of_subsets(comparison):
    for side, scored in (("baseline", comparison.baseline), ("candidate", comparison.candidate)):
        groups = [group["outcome"] for group in scored.verdicts.partition_by("id")]
        assert list(scored.report["pass_hat_k"]) == ["1", "2", "3", "4"]
        for k, entry in scored.report["pass_hat_k"].items():
            flags = [set(subset) == {"pass"} for outcomes in groups for subset in combinations(outcomes, int(k))]
            assert entry["rate"] == pytest.approx(sum(flags) / len(flags))
            assert entry["n"] == 18 and entry["low"] < entry["rate"] < entry["high"]
            assert comparison.report["pass_hat_k"][k][side] == pytest.approx(entry["rate"])


def test_pass_hat_k_floor(comparison):
    assert et.gate(comparison, {"pass_hat_k_floors": {"4": 0.2}}).verdict == "inconclusive"
    assert et.gate(comparison, {"pass_hat_k_floors": {4: 0.25}}).verdict == "fail"
    for k, message in ((5, r"pass\^5 needs at least 5 samples"), ("four", "use a number of samples")):
        with pytest.raises(et.InputError, match=message):
            et.gate(comparison, {"pass_hat_k_floors": {k: 0.2}})


def test_operations_equal_counts_from_the_file(comparison):
    transcripts = [json.loads(line)["messages"] for line in (DATA / "candidate.jsonl").read_text().splitlines()]
    messages = [message for transcript in transcripts for message in transcript]
    calls = [
        [str(item["tool_calls"][0]["function"]) for item in items if "tool_calls" in item] for items in transcripts
    ]
    expected = {
        "steps": sum(message["role"] == "assistant" for message in messages),
        "tool_calls": sum(map(len, calls)),
        "tool_errors": sum(message["role"] == "tool" and "Error" in message["content"] for message in messages),
        "repeated_calls": sum(len(texts) - len(set(texts)) for texts in calls),
    }
    for name, count in expected.items():
        assert comparison.candidate.report["operations"][name] == count > 0
        assert comparison.report["operations"][name]["candidate"] == pytest.approx(count / 72)


@pytest.mark.parametrize(
    ("old_names", "new_names", "expected"),
    [("abc", "abc", None), ("abc", "axbc", 1), ("a", "aa", 1), ("aab", "ab", 1), ("ab", "ba", 0), ("", "a", 0)],
)
def test_first_divergence_follows_the_common_prefix(old_names, new_names, expected):
    old_side, new_side = align_calls(
        *([{"name": name, "arguments": {}} for name in names] for names in (old_names, new_names))
    )
    assert next((index for index, row in enumerate(new_side) if row.is_changed), None) == expected
    for side, names in ((old_side, old_names), (new_side, new_names)):
        assert [row.call_index for row in side if row.call_index is not None] == list(range(len(names)))


def test_flip_marks_the_divergence_and_escapes_text():
    markup = "<img src=x>"
    call = {"role": "assistant", "content": markup, "tool_calls": [{"id": "z", "name": markup, "arguments": markup}]}
    changed = [*CHAT[:5], call, {"role": "tool", "tool_call_id": "z", "content": markup}]
    runs = [et.score([{"must_contain": "canceled", "messages": messages}]) for messages in (CHAT, changed)]
    html = et.views.comparison.flips(et.compare(*runs)).to_html()
    assert html.count("First divergence") == 2 and "Error: declined" in html
    assert markup not in html and "&lt;img" in html


def test_unparsed_transcript_of_a_stored_run_opens_unchanged_and_is_not_compared(tmp_path):
    cases, directory = [{"id": "a", "must_contain": "Zürich"}], tmp_path / "old"
    et.generate(cases, lambda case: "placeholder", to=directory)
    path = directory / store.RAW_OUTPUTS_FILENAME
    path.write_text(json.dumps(json.loads(path.read_text()) | {"output": CHAT}) + "\n")  # as 0.1.0 stored it
    run, candidate = et.open_run(directory), et.score(cases, [{"id": "a", "output": CHAT}])
    assert json.loads(run.outputs["output"][0]) == CHAT
    with pytest.raises(et.InputError, match='the baseline stores a message list for case "a"'):
        et.compare(et.score(run), candidate)
    assert et.compare(et.score(run.cases, run.outputs), candidate).flips.is_empty()


@pytest.mark.parametrize("sees", [["input"], ["input", "messages"]])
def test_judge_sees_tool_results_only_with_messages(sees, tmp_path):
    prompts = []

    def reply(case):
        prompts.append(case["input"])
        return '{"rationale": "r", "label": "YES"}'

    judge = et.judges.get("polite", system=reply, criterion="Polite?", labels=["NO", "YES"], passes=["YES"], sees=sees)
    et.judge([{"id": "a", "input": "Cancel"}], [{"id": "a", "messages": CHAT}], judge, to=tmp_path)
    assert ANSWER in prompts[0] and '"name":"pay"' in prompts[0]
    assert ("tool error: Error: declined" in prompts[0]) == ("messages" in sees)
