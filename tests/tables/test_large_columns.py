"""Columns that are parsed in blocks, from a cache or in part give the values and locations of a cell-by-cell parse."""

import json

import openpyxl
import polars as pl
import pytest
import xlsxwriter

import evaltools as et
from evaltools.tables.cells import WHITESPACE
from evaltools.tables.raw import PARSE_BLOCK_ROW_COUNT

ROW_COUNT = 2 * PARSE_BLOCK_ROW_COUNT + 5


def test_jsonl_line_numbers_continue_across_blocks_and_blank_lines(tmp_path):
    path, lines = tmp_path / "outputs.jsonl", [json.dumps({"output": str(index)}) for index in range(ROW_COUNT)]
    lines[3], lines[PARSE_BLOCK_ROW_COUNT] = "", '{"output": "cut \\ud83d"}'
    path.write_text("\n".join(lines))
    outputs = et.read_outputs(path)["output"]
    assert (len(outputs), outputs[PARSE_BLOCK_ROW_COUNT - 1], outputs[-1]) == (
        ROW_COUNT - 1,
        "cut \ufffd",
        str(ROW_COUNT - 1),
    )
    for last_line, cause in [('{"output": "a", "retries": -1}', "retries is"), ('{"output"', "not valid JSON")]:
        path.write_text("\n".join([*lines, last_line]))
        with pytest.raises(et.InputError, match=f"line {ROW_COUNT + 1}: {cause}"):
            et.read_outputs(path)


def test_every_kind_of_whitespace_is_blank():
    texts = ["", *WHITESPACE, *(f"{character}a" for character in WHITESPACE)]
    cases = et.read_cases(pl.DataFrame({"id": range(len(texts)), "input": texts}))
    assert cases["input"].to_list() == [text if "a" in text else None for text in texts]


def test_one_list_among_texts_wraps_the_others():
    references = ["a", None, " ", '["x", "y"]', "[]", "[sic] b"]
    cases = et.read_cases(pl.DataFrame({"input": "q", "reference": references}))
    assert cases["reference"].to_list() == [["a"], None, None, ["x", "y"], None, ["[sic] b"]]
    with pytest.raises(et.InputError, match="row 3: must_contain"):
        et.read_cases(pl.DataFrame({"must_contain": ["a", "[sic]", "['b', 'c']"]}))


def test_equal_cells_of_different_json_types_stay_distinct():
    schemas = [{"const": 1}, {"const": True}, {"const": 1.0}, {"const": 1}]
    cases = et.read_cases([{"json_schema": schema} for schema in schemas])
    assert cases["json_schema"].to_list() == ['{"const":1}', '{"const":true}', '{"const":1.0}', '{"const":1}']


@pytest.mark.parametrize("make_source", [list, pl.DataFrame])
@pytest.mark.parametrize(("name", "valid", "invalid"), [("retries", 2, -1), ("latency_s", 0.5, float("inf"))])
def test_numeric_columns_are_validated(make_source, name, valid, invalid):
    rows = [{"output": "a", name: value} for value in (valid, None, invalid)]
    assert et.read_outputs(make_source(rows[:2]))[name].to_list() == [valid, None]
    with pytest.raises(et.InputError, match=f"row 3: {name}"):
        et.read_outputs(make_source(rows))


@pytest.mark.parametrize("has_inline_strings", [False, True])
def test_workbook_of_many_blocks_equals_openpyxl(tmp_path, has_inline_strings):
    path = tmp_path / "cases.xlsx"
    with xlsxwriter.Workbook(path, {"constant_memory": has_inline_strings}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "input", "reference", "bullets"])
        for index in range(1, 600):
            sheet.write_row(index, 0, [f"q{index}", f"é <{index}> " * (index % 40 + 1), None, index % 7])
            sheet.write_rich_string(index, 2, "a ", workbook.add_format({"bold": True}), str(index))
    expected = list(openpyxl.load_workbook(path).active.values)[1:]
    assert et.read_cases(path).drop("capability").rows() == expected
