import pandas as pd
import polars as pl
import pytest

import evaltools as et


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "cases.csv").write_text(text, encoding="utf-8")
        return tmp_path / "cases.csv"

    return write


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("input,kind,source\nq1,a,b\nq2,reference,context\nq3,a,b\n", ["q1", "q2", "q3"]),
        ("input,kind,source\nq1,reference,context\nq2,a,b\n", ["q1", "q2"]),
        ("input,antonym\ninput,output\nup,down\n", ["input", "up"]),
        ("id,input,a,b,c\n1,q1,x,y,z\n2,tools,tests,context,language\n", ["q1", "tools"]),
        (",input,kind\n0,q1,a\n1,context,reference\n", ["q1", "context"]),
        ("input,kind,\nq1,a,\ncontext,reference,a remark\n", ["q1", "context"]),
        ("input;kind\nq1;a\nq2;one, reference, context, two\n", ["q1", "q2"]),
        ("Reference\nModel,gpt\nid,input,reference\na,q1,x\n", ["q1"]),
        ("Owner,support,,\nid,input,topic,level\na,q1,x,1\n", ["q1"]),
        ("Language,en\n\ninput,reference\nq1,x\n", ["q1"]),
        ("Suite v2,May,Ann\nid,input,reference\na,q1,x\n", ["q1"]),
        ("Title,Support suite\ninput,reference\nq1,x\n", ["q1"]),
        ("Author,Ann,Date,May\nid,input,topic,level\na,q1,x,y\n", ["q1"]),
        ("Language,en\ninput,reference\nq1,x\n", ["q1"]),
        ("Our cases\ninput\nq1\n", ["q1"]),
    ],
)
def test_header_is_never_a_data_row(write_csv, text, inputs):
    assert et.read_cases(write_csv(text))["input"].to_list() == inputs


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\nq1,x\nq2,reference\nq3,y\n",
        "term,antonym\ninput,output\nup,down\n",
        "word\na\ninput\nb\n",
        "Question,Answer\nreference,input\nq,x\n",
    ],
)
def test_header_of_unknown_names_is_reported(write_csv, text):
    with pytest.raises(et.InputError, match=f"it has {text.split()[0].replace(',', ', ')}"):
        et.read_cases(write_csv(text))


def test_mapped_header_wins_over_data_row_of_known_names(write_csv):
    cases = et.read_cases(write_csv("Term,Antonym\ninput,output\nup,down\n"), {"Term": "input"})
    assert cases["input"].to_list() == ["input", "up"]


def test_repeated_header_is_rejected(write_csv):
    with pytest.raises(et.InputError, match="row 3 repeats the header"):
        et.read_cases(write_csv("id,input\na,q1\nid,input\nb,q2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "id,input,token_budget\na,q1,10\nb,q2,20\nTotal,,30\n",
        "id,input,reference\na,q1,10\nb,q2,20\nGrand Total,2,30\n",
        "input,reference\nq1,10\nq2,20\nTOTAL:,30\n",
        "input,must_contain\nq1,x\nq2,y\nTotal (2 cases),\n",
        "id,reference,output\na,x,x\nb,y,y\nAverage,,50%\n",
        "capability,input,bullets\nbilling,q1,1\nbilling,q2,2\nbilling Total,,3\n",
        "id,input,reference\na,q1,x\nb,q2,y\nTotal,All cases,2\n",
        "id,capability,input,reference\na,c,q1,x\nb,c,q2,y\nTotal,Total,2,\n",
        "id,input,reference\na,q1,x\nb,q2,y\nTOTAL,2 items,\n",
        "id,input,reference\na,q1,x\nb,q2,y\nTotal (billing),2,\n",
        "id,input,reference\na,q1,x\nb,q2,y\nSubtotal,,2\nc,q3,z\n",
        "id;input;token_budget\na;q1;10\nb;q2;20\nSumme;;30\n",
    ],
)
def test_total_row_is_rejected(write_csv, text):
    path, separator = write_csv(text), ";" if ";" in text else ","
    with pytest.raises(et.InputError, match="row 4 looks like a total"):
        et.read_cases(path)
    for frame in (pd.read_csv(path, sep=separator), pl.read_csv(path, separator=separator)):
        with pytest.raises(et.InputError, match="row 3 looks like a total"):
            et.read_cases(frame)


@pytest.mark.parametrize(
    "text",
    [
        "id,input,reference\na,q1,1\ntotal,What is the total?,30\n",
        "input,reference\nchat,cat\ntotal,total\n",
        "input,reference\nq1,1\nTotal of 2 and 3?,5\n",
        "id,input,reference\nsum,1+2,3\nb,What is it?,4\n",
        "id,capability,input,reference\n1,geo,Capital?,Paris\n2,sum,2+2,4\n",
        "id,input,expected_sources\n1,refund,8\n2,total,7\n",
        "input,reference\nwhat is x,ratio\n2+2,sum\n",
        "id,input,reference\na,q1,1\nTotal,What is the total?,30\n",
        "id,reference,output\nmax,1,1\nmean,5,5\n",
    ],
)
def test_case_about_totals_is_kept(write_csv, text):
    assert et.read_cases(write_csv(text)).height == 2
