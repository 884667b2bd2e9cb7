import csv
import json

import polars as pl
import pytest

import evaltools as et
from evaltools.tables import delimited, hash_table, loaders
from evaltools.tables.raw import MAX_CELL_BYTES
from tests.makers import get_outcomes, make_cases, write_jsonl


def make_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


def test_case_over_limit_is_rejected_with_location(tmp_path):
    with pytest.raises(et.InputError, match="row 2: input is over the limit"):
        et.read_cases([{"input": "x"}, {"input": "x" * (MAX_CELL_BYTES + 1)}])
    for column in ("meta", "json_schema"):
        assert et.read_cases([{column: {"a": make_nested_list(150)}}]).height == 1
        with pytest.raises(et.InputError, match=f"row 1: {column}.*200 levels"):
            et.read_cases([{column: {"a": make_nested_list(300)}}])
    (tmp_path / "c.jsonl").write_text('{"input": "a"}\n{"input": ' + "[" * 1_000_000)
    with pytest.raises(et.InputError, match="line 2: nested too deeply"):
        et.read_cases(tmp_path / "c.jsonl")


def test_oversized_or_malformed_output_fails_only_its_case(tmp_path):
    cases = make_cases(3, tools=lambda i: [{"name": "f", "parameters": {"type": "object"}}])
    outputs = [
        {"id": "c0", "output": "yes " * 3_000_000},
        {"id": "c1", "output": "yes", "tool_calls": [{"name": "f", "arguments": make_nested_list(400)}]},
        {"id": "c2", "output": "yes"},
    ]
    loaded = et.load(et.score(cases, outputs).save(tmp_path))
    assert get_outcomes(loaded) == {"c0": "error", "c1": "fail", "c2": "pass"}
    assert len(loaded.outputs["output"][0]) == 12_000_000


def test_later_blocks_may_add_a_field_or_a_list(tmp_path, monkeypatch):
    rows = [{"id": i, "reference": "a"} for i in range(5)] + [
        {"id": 5, "reference": ["a", "b"], "late": "x"},
        {"id": 6},
    ]
    for module in (loaders, delimited):
        monkeypatch.setattr(module, "PARSE_BLOCK_ROW_COUNT", 2)
    assert hash_table(et.read_cases(write_jsonl(tmp_path / "c.jsonl", rows))) == hash_table(et.read_cases(rows))
    (tmp_path / "c.csv").write_text(
        "id,reference,late\n" + "".join(f"{i},a\n" for i in range(5)) + '5,"[""a"", ""b""]",x\n6\n'
    )
    assert hash_table(et.read_cases(tmp_path / "c.csv")) == hash_table(et.read_cases(rows))


def test_written_csv_escapes_formulas(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "+x", "-2+3", "\tx", "-8", "a;=b", "é"]
    path = et.write_table(pl.DataFrame({"=id": texts, "n": -1.5, "tags": [["=a"]] * 8}), tmp_path / "out" / "t.csv")
    header, *rows = csv.reader(path.open(encoding="utf-8-sig", newline=""))
    assert header == ["'=id", "n", "tags"]
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:5]] + texts[5:]
    assert rows[0][1:] == ["-1.5", '["=a"]']
    assert '"a;=b"' in path.read_text(encoding="utf-8")


def test_only_csv_from_write_table_is_unescaped(tmp_path):
    cases = et.read_cases([{"id": "-a", "input": "- item", "reference": "+1", "must_contain": "'=x", "note": "-8"}])
    assert hash_table(et.read_cases(et.write_table(cases, tmp_path / "c.csv"))) == hash_table(cases)
    (tmp_path / "foreign.csv").write_text("id,input\na,'-ing' is a suffix\n")
    assert et.read_cases(tmp_path / "foreign.csv")["input"][0] == "'-ing' is a suffix"


@pytest.mark.parametrize("table", [[{"x": 1}], pl.DataFrame({"x": [b"\xff"]})])
def test_failed_write_preserves_existing_file(table, tmp_path):
    (path := tmp_path / "c.csv").write_text("original")
    with pytest.raises(et.InputError, match="cannot write"):
        et.write_table(table, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("original", [path])
