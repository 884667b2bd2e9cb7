import json

import pandas as pd
import polars as pl
import pydantic
import pytest

import evaltools as et
from evaltools.tables import parse_result, to_rows

QUESTION, ANSWER = "Cancel booking B7 in Zürich", "It is canceled."
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": QUESTION},
    {
        "role": "assistant",
        "content": "Checking.",
        "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "get", "arguments": '{"id": "B7"}'}},
            {"id": "b", "type": "function", "function": {"name": "pay", "arguments": "{}"}},
        ],
    },
    {"role": "tool", "tool_call_id": "b", "content": "Error: declined"},
    {"role": "tool", "tool_call_id": "a", "content": "open"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "a", "function": {"name": "cancel", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "done"}]},
    {"role": "assistant", "content": ANSWER},
    {"role": "user", "content": "Thanks"},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Checking."}]},
    {"type": "function_call", "id": "fc1", "call_id": "a", "name": "get", "arguments": '{"id": "B7"}'},
    {"type": "function_call", "id": "fc2", "call_id": "b", "name": "pay", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "b", "output": "Error: declined"},
    {"type": "function_call_output", "call_id": "a", "output": "open"},
    {"type": "function_call", "call_id": "c", "name": "cancel", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "done"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
ANTHROPIC = [
    {"role": "user", "content": QUESTION},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm"},
            {"type": "tool_use", "id": "a", "name": "get", "input": {"id": "B7"}},
            {"type": "tool_use", "id": "b", "name": "pay", "input": {}},
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "b", "content": "Error: declined", "is_error": True},
            {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "open"}]},
        ],
    },
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "cancel", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "done"}]},
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
all_formats = pytest.mark.parametrize("messages", [CHAT, RESPONSES, ANTHROPIC], ids=["chat", "responses", "anthropic"])


def assert_is_parsed(row, messages):
    assert (row["output"], row["status"], row["messages"]) == (ANSWER, "ok", messages)
    assert [(call["name"], call["step"], call["result"], call["is_error"]) for call in row["tool_calls"]] == [
        ("get", 1, "open", False),
        ("pay", 1, "Error: declined", True),
        ("cancel", 2, "done", False),
    ]


@all_formats
@pytest.mark.parametrize("column", ["output", "messages"])
def test_every_source_gives_the_same_row(messages, column, tmp_path):
    record, text_record = {"id": "a", column: messages}, {"id": "a", column: json.dumps(messages, indent=1)}
    (tmp_path / "t.jsonl").write_text(json.dumps(record))
    pd.DataFrame([record]).to_csv(tmp_path / "repr.csv")
    pd.DataFrame([text_record]).to_csv(tmp_path / "json.csv")
    parsed = et.read_outputs([record])
    written = [et.write_table(parsed, tmp_path / f"written.{suffix}") for suffix in ("csv", "jsonl", "parquet")]
    files = [tmp_path / name for name in ("t.jsonl", "repr.csv", "json.csv")]
    for source in (
        [record],
        [text_record],
        pd.DataFrame([record]),
        pl.DataFrame([text_record]),
        parsed,
        *files,
        *written,
    ):
        assert_is_parsed(to_rows(et.read_outputs(source))[0], messages)
    assert parse_result(record) == parse_result(text_record) == to_rows(parsed)[0]


@all_formats
@pytest.mark.parametrize("column", ["output", "messages"])
def test_checks_read_the_answer_and_the_calls(messages, column):
    case = {"must_contain": "Zürich", "expected_tool_calls": [], "forbidden_tools": "pay", "max_steps": 2}
    scored = et.score([case | {column: messages}])
    assert dict(scored.scores.select("scorer", "passed").rows()) == dict.fromkeys(
        ["contains", "forbidden_tools", "max_steps", "tool_match"], False
    )
    assert "messages" not in scored.cases.columns
    for name, reason in scored.scores.select("scorer", "reason").rows():
        assert et.scorers.get(name)(case, {column: messages}).reason == reason
    operations = scored.report["operations"]
    assert [operations[name] for name in ("steps", "tool_calls", "tool_errors", "repeated_calls")] == [3, 3, 1, 0]


@pytest.mark.parametrize("wrap", [list, json.dumps, lambda items: {"messages": items}, lambda items: {"output": items}])
def test_function_system_stores_its_transcript(wrap, tmp_path):
    run = et.generate([{"input": QUESTION, "max_steps": 3}], lambda case: wrap(CHAT), to=tmp_path / "run")
    assert json.loads(run.raw_bytes)["messages"] == CHAT
    et.score(run).save()
    assert_is_parsed(to_rows(et.load(tmp_path / "run").outputs)[0], CHAT)
    assert et.verify(tmp_path / "run")


def test_saved_table_keeps_transcripts_beside_plain_answers(tmp_path):
    scored = et.score([{"must_contain": "canceled", "output": output} for output in (ANTHROPIC, "[1]", None)])
    scored.save(tmp_path / "run")
    rows = to_rows(et.load(tmp_path / "run").outputs)
    assert rows == to_rows(scored.outputs)
    assert_is_parsed(rows[0], ANTHROPIC)
    assert [(row["output"], row["messages"]) for row in rows[1:]] == [("[1]", None), ("", None)]
    assert scored.save(tmp_path / "run").name == "v1"


def test_sdk_objects_are_serialized(tmp_path):
    class Block(pydantic.BaseModel):
        type: str
        text: str
        citations: None = None

    def run_agent(case):
        return [{"role": "assistant", "content": [Block(type="text", text=ANSWER)]}]

    assert et.generate([{"input": "x"}], run_agent, to=tmp_path / "run").outputs["output"][0] == ANSWER


def test_struct_column_and_calls_without_ids():
    messages = [
        {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{}"}, {"name": "g", "arguments": "{}"}]},
        {"role": "tool", "name": "g", "content": "2"},
        {"role": "tool", "content": "1"},
        {"role": "assistant", "function_call": {"name": "h", "arguments": "{}"}},
    ]
    row = to_rows(et.read_outputs(pl.read_ndjson(json.dumps({"messages": messages}).encode())))[0]
    assert [(call["name"], call["result"]) for call in row["tool_calls"]] == [("f", "1"), ("g", "2"), ("h", None)]
    assert (row["output"], row["messages"]) == ("", messages)


def test_hosted_tools_are_calls():
    messages = [
        {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "delete", "arguments": "{}", "error": "denied"},
    ]
    calls = parse_result({"messages": messages})["tool_calls"]
    assert [(call["name"], call["is_error"]) for call in calls] == [("web_search", False), ("delete", True)]


@pytest.mark.parametrize(
    "answer",
    [
        '[{"name": "Ann", "role": "user"}, {"name": "Bob", "role": "assistant"}]',
        '[{"role": "manager", "content": "plans"}, {"role": "assistant", "content": "files"}]',
        '[{"type": "text", "text": "a"}, {"type": "phone_call", "name": "Ann"}]',
        '[{"role": ["user"], "content": "a"}]',
        '[{"role": "user", "content": "cut',
        "[]",
    ],
)
def test_ordinary_json_array_stays_text(answer):
    row = to_rows(et.read_outputs([{"output": answer}, {"output": "b"}]))[0]
    assert row == parse_result({"output": answer}) == {"id": "1", "sample": 0, "output": answer, "status": "ok"}


def test_dialogue_as_the_last_assistant_text_stays_text():
    outputs = et.read_outputs([{"messages": [{"role": "assistant", "content": json.dumps(CHAT)}]}])
    assert et.read_outputs(outputs).select("output", "tool_calls").row(0) == (json.dumps(CHAT), "[]")


@pytest.mark.parametrize("value", [[{"role": "user", "content": "Hi"}], 7, "three unread"])
def test_prompt_or_other_data_named_messages_stays_a_case_column(value):
    scored = et.score(
        [{"messages": value, "output": "Hello"}], scorers=[lambda case, result: case["messages"] == value]
    )
    assert scored.report["micro"]["passed"] == 1
    assert "steps" not in scored.report["operations"]


def test_cases_keep_a_multi_turn_prompt_named_messages():
    assert to_rows(et.read_cases([{"messages": CHAT}]))[0]["messages"] == CHAT


@pytest.mark.parametrize(
    ("messages", "hint"),
    [
        (json.dumps(CHAT)[:-5], "use a complete list"),
        ([{"role": "model", "parts": [{"text": "a"}]}], "use a complete list"),
        ([{"role": "assistant", "content": [{"toolUse": {"name": "f"}}]}], 'message 1, the block "toolUse" is unknown'),
        ([{"role": "assistant", "tool_calls": [{"id": "a"}]}], "message 1, a tool call has no name"),
    ],
)
def test_invalid_transcript_names_its_row(messages, hint):
    with pytest.raises(et.InputError, match=f"row 2: messages is .*{hint}"):
        et.read_outputs([{"messages": CHAT}, {"messages": messages}])


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        *((text, True) for text in ("Error: no", "KeyError('a')", '{"error": "no"}', "Error executing tool f: no")),
        *((text, False) for text in ("Error rate is 2%", '{"error": null}', "no error", '{"rows": [{"error": 1}]}')),
    ],
)
def test_error_results_without_a_flag(result, expected):
    assert parse_result({"tool_calls": [{"name": "f", "result": result}]})["tool_calls"][0]["is_error"] is expected


def test_credentials_in_tool_errors_are_redacted():
    secret = "sk-" + "a1B2" * 10
    outputs = et.read_outputs([{"messages": [CHAT[5], {"role": "tool", "content": f"Error: bad key {secret}"}]}])
    assert secret not in outputs.write_json()
    assert "bad key" in outputs["messages"][0]


@pytest.mark.parametrize("serialize", [lambda value: value, json.dumps])
def test_agent_state_is_unwrapped_and_other_formats_are_rejected(serialize):
    call = {"id": "1", "type": "function", "function": {"name": "cancel", "arguments": "{}"}}
    state = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]}
    assert et.score([{"expected_tool_calls": [], "output": serialize(state)}]).report["outcomes"]["fail"] == 1
    for message in (
        {"type": "ai", "tool_calls": [call]},
        {"role": "model", "parts": [{"functionCall": {"name": "a"}}]},
    ):
        with pytest.raises(et.InputError, match="OpenAI chat messages"):
            et.score([{"expected_tool_calls": [], "output": serialize([message])}])
