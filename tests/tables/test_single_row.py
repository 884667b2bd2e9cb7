"""`parse_case` and `parse_result` against the table readers."""

import datetime
import enum
import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evaltools as et
from evaltools.tables import parse_case, parse_result, to_rows
from evaltools.tables.schema import CASE_COLUMNS, OUTPUT_COLUMNS


class Behavior(enum.StrEnum):
    REFUSE = "refuse"


TEXTS = [
    *("", " ", "\x1c", "\u00a0a\u00a0b ", "cafe\u0301", "\ud83d", " Refuse ", "OK", "error", "timeout", "MAX_TOKENS"),
    *("5", "+5", "-0", "-1", "1,000", "1.000", "1,5", "5.00", "1e3", ".5", "5.", "1_0", "inf", "N/A", "٣", "9" * 19),
    *("[]", "[1]", '["a", " "]', "['a', 'b']", "(30, 60)", "set()", "[note] a", "{x}", "a, b", "null", "true"),
    *('[{"role": "user", "content": "Hi"}]', '[{"name": "f", "args": {"a": 1}}]', '{"type": "object"}'),
    *("<think>a</think> b", "<think>a", "a\n</think>b", "a</think>b", "401 for https://example.com/?key=abcdef123456"),
]
OBJECTS = [
    *(None, True, 0, 7, -1, 2**60, 2**64, 0.0, 2.0, 0.25, 1e300, float("nan"), float("inf"), b"bytes", Decimal("1.5")),
    *(np.int64(3), np.float64(1.5), np.float32("nan"), np.str_("[a]"), np.array(["a", "b"]), Behavior.REFUSE),
    *([], [" "], ["a", " b "], ["a", 5, None], ("a", "b"), {"a"}, [["a"]], {"a": {"b": None}}, ["\ud83d"]),
    *(datetime.date(2024, 3, 5), [{"role": "user", "content": "Hi"}], {"name": "f", "parameters": {"a": 1}}),
    [{"function": {"name": "f", "arguments": "{}"}}],
    {"url": ["https://example.com/?key=abcdef123456"]},
]
VALUES = [*TEXTS, *OBJECTS]
OTHER_KEYS = ["topic", " Must Contain", "stopReason", "error_message", "input_hash", "refrence", "references", "*", 3]
PARSERS = {"case": (parse_case, et.read_cases), "result": (parse_result, et.read_outputs)}


def capture_outcome(parse, record):
    try:
        return json.dumps(parse(record))  # distinguishes 1 from 1.0 and from True, and preserves key order
    except et.InputError as error:
        return f"InputError: {error}"


def assert_matches_table_reader(kind, record):
    parse_record, read_table = PARSERS[kind]
    expected = capture_outcome(lambda record: to_rows(read_table([record]))[0], record)
    assert capture_outcome(parse_record, record) == expected, record


@pytest.mark.parametrize(
    ("kind", "column_types", "required"), [("case", CASE_COLUMNS, {}), ("result", OUTPUT_COLUMNS, {"output": ""})]
)
def test_each_column_type_matches_table_reader(kind, column_types, required):
    name_by_type = {column_type: name for name, column_type in column_types.items()}
    for name in [*name_by_type.values(), "topic"]:
        for value in VALUES:
            assert_matches_table_reader(kind, required | {name: value})


@settings(max_examples=250, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(PARSERS)),
    st.sampled_from([{}, {"output": ""}, {"output": "<think>a</think>b"}]),
    st.dictionaries(
        st.sampled_from([*CASE_COLUMNS, *OUTPUT_COLUMNS, *OTHER_KEYS]),
        st.sampled_from(VALUES) | st.text(max_size=6),
        max_size=4,
    ),
)
def test_any_record_matches_table_reader(kind, required, record):
    assert_matches_table_reader(kind, required | record)


def test_valid_record_builds_no_frame(monkeypatch):
    monkeypatch.setattr(pl.DataFrame, "__init__", None)
    case = parse_case({"Input": "q", "must_contain": ("a", 5), "tools": {"name": "f"}, "bullets": "3"})
    assert (case["input"], case["must_contain"], case["tools"][0]["name"], case["bullets"]) == ("q", ["a", "5"], "f", 3)
    result = parse_result({"output": "<think>a</think> b", "finish_reason": "length"})
    assert (result["output"], result["reasoning"], result["status"]) == ("b", "a", "truncated")
