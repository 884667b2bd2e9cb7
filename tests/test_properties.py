"""No text crashes a reader or a scorer; row order, chunk size and file format never change a report."""

import csv
import json
import random

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evaltools as et
from evaltools.runs.store import serialize_json
from evaltools.scoring import executor

FRAGMENTS = [
    "30",
    " ",
    "-",
    ".",
    ",",
    "[",
    "]",
    "[d]",
    "{",
    "}",
    '"',
    "\\",
    "\n",
    "\r",
    "one",
    "退款",
    "é",
    "\0",
    "^",
    "/",
]
FRAGMENTS += [
    "<think>",
    "</think>",
    "0",
    "e9",
    "```",
    "I can't",
    "?",
    "* ",
    "million",
    "ß",
    "\u2028",
    "٣",
    "'",
    ";",
    "\t",
]
TEXT = st.text(max_size=30) | st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
SCORERS = [
    "defaults",
    "numeric",
    "regex(pattern='.')",
    "rouge2",
    "rougeLsum",
    "bleu(tokenize='char')",
    "chrf",
    "meteor",
]
FIXTURE_SETTINGS = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@settings(max_examples=15)
@given(st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=20, max_size=40))
def test_arbitrary_text_never_crashes_scorer_or_view(rows):
    expectations = {
        "expected_behavior": "answer",
        "bullets": 1,
        "json_schema": {},
        "language": "en",
        "expected_sources": ["d"],
    }
    tools = {"tools": [{"name": "f"}], "expected_tool_calls": [{"name": "f", "arguments": {}}]}
    table = [
        {
            "input": a,
            "reference": a,
            "must_contain": b,
            "must_not_contain": [a, c],
            "output": c,
            **expectations,
            **tools,
        }
        | {"retrieved": [b], "tool_calls": [{"name": b, "arguments": c}]}
        for a, b, c in rows
    ]
    scored = et.score(table, scorers=SCORERS, index=["d"])
    errors = set(scored.scores.filter(scored.scores["value"].is_null())["reason"])
    assert all(reason.startswith("the reference holds no number") for reason in errors), errors
    assert json.loads(serialize_json(scored.report))["cases"] == len(rows)
    assert "<think>" not in et.views.scored.failures(scored).to_html()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
@FIXTURE_SETTINGS
@given(data=TEXT.map(lambda text: text.encode(errors="replace")) | st.binary(max_size=40), has_header=st.booleans())
def test_arbitrary_bytes_give_table_or_input_error(tmp_path, suffix, data, has_header):
    header = {"csv": b"id,reference,bullets,output\n", "jsonl": b'{"output": "a"}\n', "json": b'[{"output": '}[suffix]
    (path := tmp_path / f"t.{suffix}").write_bytes(header * has_header + data)
    try:
        assert et.read_cases(path).height == et.read_outputs(path).height
    except et.InputError as error:
        assert path.name in str(error)


@settings(FIXTURE_SETTINGS, max_examples=12)
@given(st.lists(st.tuples(TEXT, TEXT, st.integers(0, 3)), min_size=1, max_size=12), st.integers(1, 5))
def test_report_is_independent_of_order_chunk_size_and_format(tmp_path, monkeypatch, rows, chunk_size):
    table = [
        {
            "id": f"{i:03}",
            "capability": f"s{n}",
            "cluster": n,
            "level": n,
            "must_contain": [a],
            "reference": [b, a],
            "output": b,
        }
        for i, (a, b, n) in enumerate(rows)
    ]
    expected = serialize_json(et.score(table).report)
    random.Random(chunk_size).shuffle(table)
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        lines = ([json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in table)
        csv.writer(file).writerows([list(table[0]), *lines])
    pl.DataFrame(table).write_parquet(tmp_path / "t.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(executor, "CHUNK_ROW_COUNT", chunk_size)
        for name in ("t.jsonl", "t.csv", "t.parquet"):
            assert serialize_json(et.score(tmp_path / name).report) == expected
