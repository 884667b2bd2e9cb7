import ast
import re

import polars as pl
import pytest

import evaltools as et
from evaltools.notebook.parameters import convert_parameter
from evaltools.reports.notebooks import get_default_parameters, read_notebook
from tests.conftest import ROOT
from tests.notebook.kernel import execute_notebook, list_cell_sources

NAMES = sorted(
    path.relative_to(ROOT / "notebooks").with_suffix("").as_posix()
    for path in (ROOT / "notebooks").rglob("*.ipynb")
    if ".ipynb_checkpoints" not in path.parts
)


def execute_check(name, **parameters):
    return execute_notebook(name, "check_parameters", **parameters)


@pytest.mark.parametrize("name", NAMES)
def test_notebook_checks_all_its_parameters_first(name):
    calls = (node for node in ast.walk(ast.parse(list_cell_sources(name)[1])) if isinstance(node, ast.Call))
    call = next(call for call in calls if ast.unparse(call.func) == "et.notebook.check_parameters")
    defaults = get_default_parameters(read_notebook(name.rpartition("/")[2]), name)
    assert {key.value for key in call.args[1].keys} == set(defaults)
    with pytest.raises(et.InputError, match='unknown parameter "canddiate"'):
        execute_check(name, canddiate="runs/new")


@pytest.mark.parametrize("name", [name for name in NAMES if "/" not in name])
def test_notebook_labels_example(name):
    _, values = execute_check(name)
    assert repr(values[0]).startswith("EXAMPLE: These results are for")


def test_parameters_are_converted_and_given_input_is_not_labeled():
    namespace, values = execute_check(
        "flips", candidate="2024", common="false", by="a, b", policy='{"margin": 0.1}', PAPERMILL_INPUT_PATH="x"
    )
    converted = [namespace[name] for name in ("candidate", "common", "by", "policy")]
    assert converted == ["2024", False, ["a", "b"], {"margin": 0.1}] and values == []


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("flips", {"canddiate": "runs/new"}, 'did you mean "candidate"'),
        ("flips", {"baseline": "runs/old"}, "baseline is set, so candidate must be set too"),
        ("flips", {"candidate": ""}, "candidate is blank"),
        ("flips", {"candidate": "1.10"}, "read as the number 1.1; pass it as text, with -r"),
        ("flips", {"common": "maybe"}, "common must be true or false, got 'maybe'"),
        ("flips", {"common": "None"}, "common must be true or false, got None"),
        ("flips", {"most": "2.5"}, "most must be an integer"),
        ("flips", {"policy": "margin=1"}, "policy must be a JSON object"),
        ("score", {"cases": "cases.csv"}, "so run must be set too"),
        ("judge", {"candidate": "new.csv"}, "so cases and baseline must be set too"),
        ("code", {"sql_outputs": "new.csv"}, "so sql_cases must be set too"),
        ("rank", {"votes": "mine.jsonl"}, "so cases and outputs must be set too"),
    ],
)
def test_invalid_parameter_raises_error_with_remedy(name, parameters, message):
    with pytest.raises(et.InputError, match=re.escape(message)):
        execute_check(name, **parameters)


@pytest.mark.parametrize(
    ("value", "expected_type", "expected"),
    [
        ("FALSE", bool, False),
        (0, bool, False),
        ("true", bool, True),
        ("20", int | None, 20),
        (None, int | None, None),
        ("0.5", float, 0.5),
        (7, str, "7"),
        (2024, list, ["2024"]),
        ("", list, []),
        ('["a,b"]', list, ["a,b"]),
        ("numeric,rouge(stem=True, variant='rouge1')", list, ["numeric", "rouge(stem=True, variant='rouge1')"]),
        ('{"old": "a.csv"}', "source", {"old": "a.csv"}),
        ([{"id": "1"}], "source", [{"id": "1"}]),
    ],
)
def test_value_is_converted(value, expected_type, expected):
    converted = convert_parameter("parameter", value, expected_type)
    assert converted == expected and type(converted) is type(expected)


def test_frame_is_accepted_as_input():
    namespace = {"pairs": (frame := pl.DataFrame({"id": [1]}))}
    assert et.notebook.check_parameters(namespace, {"pairs": "source"}, inputs={"pairs": []}, example="pairs") is None
    assert namespace["pairs"] is frame


def test_deleted_injected_cell_is_ignored_once_parameters_cell_is_executed_again():
    namespace = {"most": 1, "In": ["most = 1", "# Parameters\nmots = 2", "check()", "most = 1", "%time (", "check()"]}
    assert et.notebook.check_parameters(namespace, {"most": int}) is None
    with pytest.raises(et.InputError, match="parameter by is not defined"):
        et.notebook.check_parameters({}, {"by": list})
