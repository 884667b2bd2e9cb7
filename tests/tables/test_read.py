import csv
import gzip
import itertools
import json
import re

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import evaltools as et
from evaltools.tables import hash_table, to_rows
from evaltools.tables.documents import read_documents
from tests.makers import write_jsonl

ROWS = [
    {
        "id": "007",
        "input": 'Say "hi",\nplease',
        "reference": "1.10",
        "must_contain": ["a", "b"],
        "bullets": 2,
        "level": 1,
    },
    {
        "id": "8",
        "input": "Größe?",
        "reference": "NA",
        "must_contain": "null",
        "json_schema": {"type": "object"},
        "level": 2,
    },
    {
        "id": "x",
        "input": [{"role": "user", "content": "hi"}],
        "expected_sources": ["d"],
        "tags": ["t"],
        "meta": {"a": 1},
    },
]
NAMES = list(dict.fromkeys(name for row in ROWS for name in row))


def make_grid():
    return [NAMES, *([json.dumps(v) if isinstance(v, list | dict) else v for v in map(row.get, NAMES)] for row in ROWS)]


def write_delimited(path, rows, encoding="utf-8", **options):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **options).writerows(rows)
    return path


def write_workbook(path, rows):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Read me").write(0, 0, "Our cases")
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, 0, row)
    return path


def write_bytes(path, data):
    path.write_bytes(data)
    return path


def write_parquet(path):
    et.read_cases(ROWS).write_parquet(path)
    return path


SOURCE_FACTORIES = {
    "jsonl": lambda directory: write_jsonl(directory / "c.jsonl", ROWS[::-1]),
    "gzip": lambda directory: write_bytes(
        directory / "c.jsonl.gz", gzip.compress(write_jsonl(directory / "c.jsonl", ROWS).read_bytes())
    ),
    "json with a BOM": lambda directory: write_bytes(directory / "c.json", json.dumps(ROWS).encode("utf-8-sig")),
    "csv": lambda directory: write_delimited(directory / "c.csv", make_grid()),
    "semicolons and a BOM": lambda directory: write_delimited(
        directory / "c.csv", make_grid(), "utf-8-sig", delimiter=";"
    ),
    "tsv": lambda directory: write_delimited(directory / "c.tsv", make_grid(), delimiter="\t"),
    "title and blank rows": lambda directory: write_delimited(
        directory / "c.csv", [["Cases, v2"], [], *make_grid(), [""] * 9, []]
    ),
    "handwritten header": lambda directory: write_delimited(
        directory / "c.csv", [[" ID", "Input ", "Reference", "Must Contain", *NAMES[4:]], *make_grid()[1:]]
    ),
    "xlsx": lambda directory: write_workbook(directory / "c.xlsx", [["Title"], *make_grid()]),
    "parquet": lambda directory: write_parquet(directory / "c[1].parquet"),
    "pandas": lambda directory: pd.DataFrame(ROWS),
    "pandas with an index": lambda directory: pd.DataFrame(ROWS).set_index("id"),
    "parsed frame": lambda directory: et.read_cases(ROWS),
    "parsed rows": lambda directory: to_rows(et.read_cases(ROWS)),
}


@pytest.mark.parametrize("source_name", SOURCE_FACTORIES)
def test_every_source_format_gives_equal_cases(source_name, tmp_path):
    actual, expected = et.read_cases(SOURCE_FACTORIES[source_name](tmp_path)), et.read_cases(ROWS)
    assert to_rows(actual.sort("id")) == to_rows(expected.sort("id"))
    assert hash_table(actual) == hash_table(expected)


def test_text_cells_are_not_coerced():
    first, second, third = to_rows(et.read_cases(ROWS))
    assert (first["id"], first["reference"], second["reference"], second["must_contain"]) == (
        "007",
        "1.10",
        "NA",
        ["null"],
    )
    assert (third["input"], third["meta"], third["capability"]) == (ROWS[2]["input"], {"a": 1}, "all")


def test_list_like_string_in_record_is_one_reference():
    for text in ('["a", "b"]', "[1, 2]", "[]"):
        cases = et.read_cases([{"reference": text}])
        assert hash_table(cases) == hash_table(et.read_cases(cases))
        assert et.scorers.get("exact_match")({"reference": text}, {"output": text}).passed
        assert not et.scorers.get("exact_match")({"reference": text}, {"output": "a"}).passed


def test_hash_depends_on_every_cell():
    changed = [
        ROWS[0] | {name: value} for name, value in (("level", 3), ("reference", "1.1"), ("must_contain", ["a b"]))
    ]
    assert len({hash_table(et.read_cases([row])) for row in [ROWS[0], *changed]}) == 4


def test_numeric_ids_and_decimal_commas(tmp_path):
    assert et.read_cases(write_workbook(tmp_path / "c.xlsx", [["id", "reference"], [17, 1250], [18, 2.5]])).rows() == [
        ("17", "all", "1250"),
        ("18", "all", "2.5"),
    ]
    (tmp_path / "o.csv").write_text("id;output;latency_s;input_tokens\n1;;0,5;1.200\n2;x;1,250;7\n")
    assert et.read_outputs(tmp_path / "o.csv").select("output", "latency_s", "input_tokens").rows() == [
        ("", 0.5, 1200),
        ("x", 1.25, 7),
    ]


def test_padding_missing_markers_and_unicode_forms_are_normalized(tmp_path):
    text = 'id, capability, output, latency_s\n1, caf\u00e9 x, "a, b", n/a\n2, cafe\u0301\u00a0x, c, 2\n'
    scored = et.score(write_bytes(tmp_path / "c.csv", text.encode()))
    assert list(scored.report["capabilities"]) == ["caf\u00e9 x"]
    assert scored.outputs.select("output", "latency_s").rows() == [("a, b", None), ("c", 2.0)]


def test_columns_are_mapped_also_inside_objects():
    outputs = et.read_outputs(
        [{"qid": 1, "id": "other", "reply": {"text": "hi"}}], {"qid": "id", "reply.text": "output"}
    )
    assert outputs.select("id", "output", "original_id").rows() == [("1", "hi", "other")]


@pytest.mark.parametrize(
    ("row", "output", "status"),
    [
        ({"output": "<think>30 days?</think>\nNo."}, "No.", "ok"),
        ({"output": "30 days?\n</think>\n\nNo."}, "No.", "ok"),
        ({"output": "<think>30 days?"}, "", "truncated"),
        ({"output": "Use a <think> tag."}, "Use a <think> tag.", "ok"),
        ({"output": None, "error": "HTTP 500"}, "", "error"),
        ({"output": "30 da", "finish_reason": "length"}, "30 da", "truncated"),
        ({"output": "cut \ud83d"}, "cut \ufffd", "ok"),
        ({"output": "x", "status": " Timeout"}, "x", "timeout"),
    ],
)
def test_output_and_status_are_derived(row, output, status):
    assert et.read_outputs([row]).select("output", "status").row(0) == (output, status)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "c.csv",
            "id,expected_behavior\na,answer\nb,refused\n",
            'c.csv row 3: expected_behavior is "refused"; use answer, refuse or clarify',
        ),
        ("c.csv", "id,input\na,x\n\na,y\n", 'c.csv row 4: duplicate id "a", first seen in row 2'),
        ("c.csv", "id,input\n,x\n", "row 2: id is blank"),
        ("c.csv", 'id,expected_sources\na,"x, y"\n', r'row 2: expected_sources.*\["refunds", "billing"\]'),
        ("c.csv", "id,must_contain\na,\"['x', 'y']\"\n", "row 2: must_contain.*JSON array"),
        ("c.csv", "id,bullets\na,three\n", "row 2: bullets.*whole number"),
        ("c.csv", "id,json_schema\na,{'type': 1}\n", "row 2: json_schema.*double quotes"),
        ("c.csv", "id,input\na,one, two\n", "row 2: 3 cells under a header of 2"),
        ("c.csv", 'id,input\na,"open\nb,x\n', "row 2: a quoted cell is broken"),
        ("c.csv", "id,input,Input\na,x,y\n", 'two columns that read as "input"'),
        ("c.csv", "id,input\n", "is empty"),
        ("c.csv", "id,input,n\na,x,1\nTotal,,1\n", "row 3 has no input and expects nothing"),
        ("c.csv", "id,capability\na,billing\nb,Billing\n", 'row 3: capability is "Billing".*spell both alike'),
        ("c.csv", "id,input\na,caf\udce9\n", "line 2: the file is not UTF-8"),
        ("c.jsonl", "", "is empty"),
        ("c.jsonl", '{"id": "a"}\n\n{"id": "b",\n', "line 3: not valid JSON"),
        ("c.jsonl", '{"id": "a"}\n[1]\n', "line 2: found a list"),
        ("c.json", '{"id": "a"}\n{"id": "b"}\n', r"name the file \.jsonl"),
        ("c.txt", "x", "unknown file type"),
        ("c.xlsx", "x", "not a readable workbook"),
        ("c.parquet", "x", "not a readable Parquet"),
    ],
)
def test_invalid_file_error_has_location_and_hint(name, text, message, tmp_path):
    with pytest.raises(et.InputError, match=message):
        et.read_cases(write_bytes(tmp_path / name, text.encode(errors="surrogateescape")))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([{"id": "z", "output": "x"}], 'outputs row 1: id "z" is not in cases'),
        ([{"output": "x"}], "never on position"),
        ([{"id": "a", "answer": "x"}], 'no "output" column'),
        ([{"id": "a", "output": "x"}] * 2, "sample column"),
        (pl.DataFrame({"id": ["a"], "output": ["x"], "latency_s": ["1,234"]}), "decimals or thousands"),
    ],
)
def test_invalid_outputs_are_rejected(outputs, message):
    with pytest.raises(et.InputError, match=message):
        et.score([{"id": "a"}], outputs)


@pytest.mark.parametrize("dtype", ["str", "string", object])
@pytest.mark.parametrize("note", ["text", None, "half \ud83d"])
def test_pandas_frame_equals_its_records(dtype, note):
    rows = [
        {"id": "a", "input": "x\0y", "note": note, "level": 1, "weight": 0.1},
        {"id": "b", "input": "x\0z", "note": "007", "level": 2, "weight": None},
    ]
    frame = pd.DataFrame(rows).astype(dict.fromkeys(["id", "input", "note"], dtype))
    assert to_rows(et.read_cases(frame)) == to_rows(et.read_cases(rows))
    assert to_rows(et.read_cases(frame[::-1])) == to_rows(et.read_cases(rows[::-1]))


def split_reasoning_by_regex(text):
    """The specification: leading closed blocks, or else text up to a closing tag that no opening tag precedes."""
    block = re.match(r"(?s)(?:\s*<think(?:ing)?>.*?</think(?:ing)?>)+\s*", text)
    block = block or re.match(r"(?s)(?:(?!<think).)*?</think>\s*", text)
    if block and not re.match(r"\s*<think", text):
        return text[block.end() :], "ok"
    answer = text[block.end() :] if block else text
    return ("", "truncated") if re.match(r"\s*<think(ing)?>", answer) else (answer, "ok")


def test_reasoning_is_separated_for_all_short_tag_sequences():
    tokens = ["<think>", "</think>", "<thinking>", "</thinking>", "\n", "a"]
    texts = ["".join(sequence) for sequence in itertools.product(tokens, repeat=5)]
    outputs = et.read_outputs(pl.DataFrame({"output": texts}))
    assert outputs.select("output", "status").rows() == list(map(split_reasoning_by_regex, texts))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "a", "text": "x"}, {"id": "a", "text": "y"}], 'row 2: duplicate id "a"'),
        ([{"id": "a", "text": " "}], "row 1: text is blank"),
        ([{"id": "a", "body": "x"}], 'no "text" column'),
    ],
)
def test_invalid_documents_are_rejected(rows, message):
    with pytest.raises(et.InputError, match=message):
        read_documents(rows)


def test_headers_of_other_tables_are_read_in_any_case(tmp_path):
    (tmp_path / "corpus.csv").write_text("Our documents\n ID ,Title,TEXT\nd1,Refunds,Within 30 days\n")
    assert [document["id"] for document in et.systems.BM25(tmp_path / "corpus.csv").search("refund")] == ["d1"]
    rows = [{"id": "a", "input": "q", "output": "x"}]
    judge = et.judges.get("relevance", system=lambda case: '{"rationale": "r", "label": "YES"}')
    judged = et.judge(rows, rows, judge, to=tmp_path / "judged")
    judged.add_labels([{"ID": "a", "LABEL": "NO"}], by="model")
    assert et.calibrate_judge(judged).disagreements["id"].to_list() == ["a"]
