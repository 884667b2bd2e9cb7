import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.scorers.json_match.comparison import JsonComparator, are_json_values_equal

JSON_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "1", "a"]),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.sampled_from("ab"), items),
    max_leaves=5,
)
ORDER = {"id": 7, "items": [{"sku": "a", "count": 1}, {"sku": "b", "count": 2}]}
ITEMS = ORDER["items"]


def score_json(reference, output, **params):
    output = output if isinstance(output, str) else json.dumps(output)
    return et.scorers.get("json_match", **params)({"reference": reference}, {"output": output})


@given(JSON_VALUES, JSON_VALUES)
def test_equality_is_that_of_canonical_json(first, second):
    assert are_json_values_equal(first, first)
    is_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert are_json_values_equal(first, second) == is_equal


@given(st.lists(JSON_VALUES, max_size=4), st.randoms(), st.sampled_from([0, 1]))
def test_ignore_order_accepts_every_permutation(items, rng, tolerance):
    comparator = JsonComparator(ignore_order=True, tolerance=tolerance)
    assert all(field.is_match for field in comparator.compare_fields(items, rng.sample(items, len(items))))


@pytest.mark.parametrize(
    ("reference", "output", "params", "value"),
    [
        (ORDER, f"Here it is:\n```json\n{json.dumps(ORDER)}\n```\nSee [1].", {}, 1),
        (ORDER, ORDER | {"id": "7"}, {}, 4 / 5),
        (ORDER, ORDER | {"note": None}, {}, 5 / 6),
        (ORDER, ORDER | {"note": None}, {"ignore_extra_fields": True}, 1),
        (ORDER, ORDER | {"items": ITEMS[::-1]}, {}, 1 / 5),
        (ORDER, ORDER | {"items": ITEMS[::-1]}, {"ignore_order": True}, 1),
        (ORDER, ORDER | {"items": [{"sku": "b", "count": 9}]}, {"ignore_order": True}, 2 / 5),
        (ORDER, ORDER | {"items": ITEMS * 2}, {"ignore_order": True}, 5 / 7),
        (ORDER, {"items": [{"sku": "a"}, {"sku": "b"}]}, {"ignore": ["$.id", "items[*].count"]}, 1),
        (ORDER, json.dumps(ORDER)[:-1], {}, 0),
        ({"a": 1}, '{"result": {"a": 1}', {}, 0),
        ({"a": 1}, '{"a": 2, "a": 1}', {}, 0),
        ({"a": None}, {}, {}, 0),
        ({"a": []}, {"a": None}, {}, 0),
        ({"a": "Oslo"}, {"a": "oslo"}, {"ignore_case": True}, 1),
        ({"a": 1.0, "b": 1.0}, {"a": 1.1, "b": 1.11}, {"tolerance": 0.1}, 1 / 2),
        ({"a": [1, 2]}, {"a": [2, 3]}, {"tolerance": 1, "ignore_order": True}, 1),
        ({"a": 2**53 + 1}, {"a": 2**53}, {}, 0),
        ("[[1], [2, 3]]", [[1, 2], [3]], {}, 0),
        (["Oslo", 7], ["Oslo", 7], {}, 1),
        (["Oslo", "Rome"], '"Oslo"', {}, 0),
        ([{"a": 1}, {"a": 2}], {"a": 2}, {}, 1),
    ],
)
def test_share_of_matching_fields(reference, output, params, value):
    score = score_json(reference, output, **params)
    assert (score.value, score.passed) == (pytest.approx(value), value == 1)


def test_scalar_reference_beside_an_array_reference():
    rows = [{"reference": 42, "output": "42"}, {"reference": ["a"], "output": '["a"]'}]
    assert et.score(rows, scorers="json_match").scores["passed"].all()


def test_reason_names_each_field():
    reason = score_json(ORDER, {"items": [ITEMS[0], {"sku": "c", "count": 2}]}).reason
    assert reason == 'id: expected 7, found no such field; items[1].sku: expected "b", found "c"'


def test_invalid_reference_and_settings():
    with pytest.raises(et.InputError, match="is not JSON"):
        score_json("{'a': 1}", {"a": 1})
    with pytest.raises(et.InputError, match="leaves no field"):
        score_json({"a": 1}, {"a": 2}, ignore=["*"])
    with pytest.raises(et.InputError, match="invalid path"):
        et.scorers.get("json_match", ignore=["items[0].sku"])


def test_report_and_comparison_by_field(tmp_path):
    rows = [{"reference": ORDER, "output": json.dumps(ORDER)}] * 4
    changes = [{}, {"output": json.dumps(ORDER | {"items": ITEMS[:1]})}, {"output": "Sorry."}, {"status": "timeout"}]
    candidate = et.score([row | change for row, change in zip(rows, changes, strict=True)], scorers="json_match")
    candidate.save(tmp_path)
    fields = et.load(tmp_path).report["scorers"]["json_match"]["fields"]
    rates = {"id": 0.5, "items[].count": 0.375, "items[].sku": 0.375}
    assert {path: (field["n"], field["rate"]) for path, field in fields.items()} == {
        path: (4, rate) for path, rate in rates.items()
    }
    entry = et.compare(et.score(rows, scorers="json_match"), candidate).report["scorers"]["json_match"]
    assert {path: 1 + change["delta"] for path, change in entry["fields"].items()} == rates
