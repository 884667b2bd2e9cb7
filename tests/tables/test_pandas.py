import numpy as np
import pandas as pd
import polars as pl
import pytest

import evaltools as et
from evaltools.tables import hash_table, to_list, to_rows
from evaltools.tables.raw import mark_accepted

MESSAGES = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "It's 5", "name": None}]


def write_csv(frame, directory):
    frame.to_csv(directory / "cases.csv")
    return directory / "cases.csv"


def test_integers_with_missing_value_stay_integers():
    rows = [{"input": "q1", "must_contain": 30, "reference": -7, "cluster": 1, "days": 30}, {"input": "q2"}]
    frame = pd.DataFrame(rows)
    for source in (frame, frame.to_dict("records")):
        cases = et.read_cases(source)
        assert [repr(value) for value in cases.row(0)[3:]] == ["'-7'", "'30'", "'1'", "30"]
        assert hash_table(cases) == hash_table(et.read_cases(rows))


def test_csv_metadata_integers_are_restored(tmp_path):
    rows = [{"input": "q1", "cluster": 1, "days": 30}, {"input": "q2"}]
    assert to_rows(et.read_cases(write_csv(pd.DataFrame(rows), tmp_path))) == to_rows(et.read_cases(rows))


@pytest.mark.parametrize("column", ["reference", "must_contain", "must_not_contain"])
def test_ambiguous_csv_decimal_is_rejected_with_working_hints(tmp_path, column):
    frame = pd.DataFrame({"input": ["q1", "q2"], column: [None, 5]})
    with pytest.raises(et.InputError, match=rf'row 3: {column} is 5\.0.*\["5\.0"\].*astype\("Int64"\)'):
        et.read_cases(write_csv(frame, tmp_path))
    assert et.read_cases(write_csv(frame.astype({column: "Int64"}), tmp_path))[column].to_list() == [None, "5"]
    (tmp_path / "typed.csv").write_text(f'input,{column}\nq1,\nq2,["5.0"]\n')
    assert et.read_cases(tmp_path / "typed.csv")[column].to_list() == [None, ["5.0"]]


def test_unambiguous_decimals_are_kept(tmp_path):
    (tmp_path / "c.csv").write_text("input,reference,must_contain,output\nq,3.0,3.0,3.0\nq,2.0,1.10,\nq,1.0,,\n")
    assert et.read_cases(tmp_path / "c.csv").select("reference", "must_contain").row(0) == ("3.0", "3.0")
    assert et.read_outputs(tmp_path / "c.csv")["output"][0] == "3.0"
    cases = et.read_cases([{"input": "q", "reference": "3.0"}, {"input": "q"}])
    assert et.read_cases(et.write_table(cases, tmp_path / "own.csv"))["reference"][0] == "3.0"


@pytest.mark.parametrize("column", ["reference", "must_not_contain"])
@pytest.mark.parametrize("value", [("5", "x"), {"5", "x"}, ["x", 5], [5, "x"], ("x", 5), np.array(["5", "x"])])
def test_collection_is_never_one_phrase(tmp_path, column, value):
    frame = pd.DataFrame({"input": ["q1", "q2"], column: [value, "y"]})
    for source in (frame, frame.to_dict("records")):
        assert [sorted(items) for items in et.read_cases(source)[column]] == [["5", "x"], ["y"]]
    path = write_csv(frame, tmp_path)
    for source in (path, pd.read_csv(path, index_col=0)):
        with pytest.raises(et.InputError, match=f"{column} is .*JSON array"):
            et.read_cases(source)


@pytest.mark.parametrize(
    "text",
    [
        "[np.str_('a'), np.str_('b')]",
        "(30, 60)",
        "{-1, -2}",
        "frozenset({'a', 'b'})",
        "set()",
        "['x', 'y']",
        "array([1, 2])",
    ],
)
def test_collection_repr_is_rejected_as_phrase_outside_records(tmp_path, text):
    columns = {"input": ["q"], "must_not_contain": [text]}
    for source in (pl.DataFrame(columns), pd.DataFrame(columns), write_csv(pd.DataFrame(columns), tmp_path)):
        with pytest.raises(et.InputError, match=r"must_not_contain is .*JSON array"):
            et.read_cases(source)
    cases = et.read_cases([{"input": "q", "must_not_contain": text}])
    assert et.read_cases(cases.clone())["must_not_contain"].to_list() == [[text]]
    assert to_list(to_rows(et.read_cases(mark_accepted(pl.DataFrame(columns))))[0]["must_not_contain"]) == [text]


@pytest.mark.parametrize("text", ["(a) it's fine", "(5)", "{x, y}", "[citation needed]", "[...]", "set(x)", '{"a": 1}'])
def test_phrase_in_brackets_stays_text(text):
    assert et.read_cases(pl.DataFrame({"must_contain": [text]}))["must_contain"].to_list() == [text]


@pytest.mark.parametrize("text", ["(1, 2)", "{1, 2}", "(a) it's fine", '{"a": 1}', '("quoted")', "[citation needed]"])
def test_text_in_brackets_stays_text(tmp_path, text):
    frame = pd.DataFrame({"reference": [text]})
    for source in (frame, write_csv(frame, tmp_path)):
        assert et.read_cases(source)["reference"].to_list() == [text]


@pytest.mark.parametrize("container", [list, tuple])
def test_python_style_messages_are_a_chat(tmp_path, container):
    frame = pd.DataFrame({"input": [container(MESSAGES), "[{'role': 1}] is what type?"]})
    path = write_csv(frame, tmp_path)
    for source in (frame, path, pd.read_csv(path, index_col=0)):
        assert [row["input"] for row in to_rows(et.read_cases(source))] == [MESSAGES, frame["input"][1]]


def test_unparsable_messages_are_rejected(tmp_path):
    with pytest.raises(et.InputError, match=r"row 2: input is .*chat messages as JSON"):
        et.read_cases(write_csv(pd.DataFrame({"input": [np.array(MESSAGES)]}), tmp_path))
