import json

import pytest

import evaltools as et
from evaltools.tables import to_rows

ARGUMENTS = {"order": 7}


@pytest.mark.parametrize("column", ["finish_reason", "finishReason", "stop_reason"])
def test_finish_reason_sets_the_status(column):
    truncated = "length LENGTH MAX_TOKENS FinishReason.MAX_TOKENS max_output_tokens maxTokens model_length token_limit"
    expected = dict.fromkeys(
        [*truncated.split(), "model_context_window_exceeded", "Length.", "incomplete"], "truncated"
    )
    expected |= dict.fromkeys(["STOP", "end_turn", "tool_calls", "content_filter", None], "ok") | {"ERROR": "error"}
    outputs = et.read_outputs([{"output": "x", column: reason} for reason in expected])
    assert dict(outputs.select(column, "status").rows()) == expected
    assert et.read_outputs([{"output": "x", column: None}])["status"][0] == "ok"


@pytest.mark.parametrize(
    "call",
    [
        *({"name": "refund", key: ARGUMENTS} for key in ("arguments", "parameters", "args", "input", "params")),
        {"type": "tool_use", "id": "t1", "name": "refund", "input": ARGUMENTS},
        {"type": "function", "function": {"name": "refund", "parameters": ARGUMENTS}},
        {"function": {"name": "refund"}, "arguments": ARGUMENTS},
        {"name": "refund", "arguments": None, "args": ARGUMENTS},
        {"name": "refund", "args": [], "kwargs": ARGUMENTS, "result": "done"},
    ],
)
def test_arguments_are_read_under_any_key(call):
    scorer, standard = et.scorers.get("tool_match"), {"name": "refund", "arguments": ARGUMENTS}
    assert scorer({"expected_tool_calls": [standard]}, {"tool_calls": [call]}).passed
    assert scorer({"expected_tool_calls": [call]}, {"tool_calls": [standard]}).passed
    assert not scorer({"expected_tool_calls": [call]}, {"tool_calls": [standard | {"arguments": {"order": 8}}]}).passed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"name": "refund", "argumnets": ARGUMENTS}, 'unknown key "argumnets"'),
        ({"name": "refund", "order": 7}, 'unknown key "order"'),
        ({"name": "refund", "args": [1], "kwargs": ARGUMENTS}, "both args and kwargs"),
    ],
)
def test_call_that_would_lose_arguments_is_rejected(call, message):
    with pytest.raises(et.InputError, match=f"row 1: expected_tool_calls.*{message}"):
        et.read_cases([{"expected_tool_calls": [call]}])
    with pytest.raises(et.InputError, match=f"row 1: tool_calls.*{message}"):
        et.read_outputs([{"tool_calls": [call]}])


def test_call_may_have_no_arguments():
    outputs = et.read_outputs([{"tool_calls": [{"id": "t1", "type": "function", "name": "ping"}]}])
    assert to_rows(outputs)[0]["tool_calls"] == [{"name": "ping", "arguments": {}}]


def test_stored_call_with_an_unknown_key_stays_readable(tmp_path):
    et.generate([{"id": "a", "input": "q", "must_contain": "x"}], lambda case: "x", to=tmp_path / "run")
    path = tmp_path / "run" / "raw_outputs.jsonl"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tool_calls": [{"name": "f", "result": 1}]}) + "\n")
    assert et.score(tmp_path / "run").verdicts["outcome"].to_list() == ["pass"]


@pytest.mark.parametrize("key", ["parameters", "input_schema", "inputSchema", "parametersJsonSchema"])
def test_tool_schema_is_read_under_any_key(key):
    schema = {"type": "object", "required": ["order"]}
    cases = et.read_cases([{"tools": [{"name": "refund", key: schema}]}])
    assert to_rows(cases)[0]["tools"] == [{"name": "refund", "parameters": schema}]
