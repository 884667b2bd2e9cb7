"""The signature of a function scorer covers the code and values that it depends on."""

import collections
import importlib
import string
import sys

import pandas as pd
import pytest

import evaltools as et
from evaltools.scorers import function
from tests.makers import make_cases, make_outputs


def test_signature_is_computed_at_scoring_time():
    expected = ["yes"]
    scorer = function(lambda case, result: result["output"] in expected)
    before = et.score(make_cases(1), make_outputs([True]), [scorer])
    expected[0] = "no"
    with pytest.raises(et.InputError, match="not comparable"):
        et.compare(before, et.score(make_cases(1), make_outputs([True]), [scorer]))


@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: collections.deque([n]),
        lambda n: {n: 1}.keys(),
        lambda n: string.Template(f"${n}"),
        lambda n: pd.DataFrame({"a": [n, n]}, index=[0, 0]),
    ],
)
def test_captured_objects_are_hashed_by_content(make_value):
    def get_signature(value):
        return function(lambda case, result: bool(value is not None)).signature

    assert get_signature(make_value(1)) == get_signature(make_value(1)) != get_signature(make_value(2))


@pytest.mark.parametrize(
    "source",
    [
        "import own_pkg.rules\ndef f(case, result): return own_pkg.rules.ok(result)",
        "def f(case, result):\n    from own_pkg import rules\n    return rules.ok(result)",
        "import pydantic\nclass M(pydantic.BaseModel):\n    n: int = pydantic.Field(lt=LIMIT)\n"
        "def f(case, result): return M",
        "import typing\nclass T(typing.NamedTuple):\n    def ok(self): return LIMIT\n"
        "t = T()\ndef f(case, result): return t.ok()",
        "def f(case, result): return f.most\nf.most = LIMIT",
    ],
)
def test_dependency_edit_changes_signature(source, tmp_path, monkeypatch):
    signatures = []
    for number, limit in enumerate(("3", "3", "300")):
        (tmp_path / str(number) / "own_pkg").mkdir(parents=True)
        (tmp_path / str(number) / "own_pkg" / "rules.py").write_text(f"def ok(result): return {limit}")
        (tmp_path / str(number) / "own_scorer.py").write_text(source.replace("LIMIT", limit))
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path / str(number))
            signatures.append(function(importlib.import_module("own_scorer").f).signature)
        for name in ("own_scorer", "own_pkg", "own_pkg.rules"):
            sys.modules.pop(name, None)
    assert signatures[0] == signatures[1] != signatures[2]


def test_function_iterating_over_case_reads_all_columns():
    columns = ["id", "gold_1", "topic", "notes"]
    assert function(lambda case, result: case["topic"] == case.get("id")).get_used_columns(columns) == ["id", "topic"]
    assert (
        function(lambda case, result: any(k.startswith("gold") for k in case)).get_used_columns(columns) == columns[:3]
    )
