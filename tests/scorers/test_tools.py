import json
import re

import pytest

import evaltools as et

TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def convert_to_json_schema(value):
    if not isinstance(value, dict):
        return [convert_to_json_schema(item) for item in value] if isinstance(value, list) else value
    return {
        key: TYPES.get(item, item) if key == "type" and isinstance(item, str) else convert_to_json_schema(item)
        for key, item in value.items()
        if (key, item) != ("type", "any")
    }


def select_first_values(value):
    """BFCL lists the accepted values of each parameter; an empty string means that it may be omitted."""
    if isinstance(value, dict):
        accepted = {
            key: [v for v in items if v != ""] if isinstance(items, list) else [items] for key, items in value.items()
        }
        return {key: select_first_values(items[0]) for key, items in accepted.items() if items}
    return [select_first_values(item) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def bfcl(public_data):
    cases = []
    for path in sorted((public_data / "bfcl/data/possible_answer").glob("*.json")):
        questions = (path.parent.parent / path.name).read_text().splitlines()
        for question, answer in zip(questions, path.read_text().splitlines(), strict=True):
            tools = json.loads(question)["function"]
            tools = convert_to_json_schema(tools if isinstance(tools, list) else [tools])
            names = {tool["name"] for tool in tools}
            calls = [
                {
                    "name": name if name in names else re.sub(r"[_ ]?\d+$", "", name),
                    "arguments": select_first_values(accepted_values),
                }
                for name, accepted_values in json.loads(answer)["ground_truth"].items()
            ]
            cases.append({"tools": tools, "expected_tool_calls": calls})
    return cases


def score_calls(cases, transform, scorer):
    rows = [{**case, "tool_calls": transform(case["expected_tool_calls"])} for case in cases]
    return et.score(rows, scorers=[scorer]).scores


def test_bfcl_verdicts_equal_an_independent_validator(bfcl):
    from jsonschema import Draft202012Validator

    def forbid_additional_properties(schema):
        if not isinstance(schema, dict):
            return schema
        inner = {key: forbid_additional_properties(item) for key, item in schema.items()}
        required = dict.fromkeys(schema["required"], True) if isinstance(schema.get("required"), list) else {}
        has_properties = schema.get("type") == "object" and schema.get("properties")
        return (
            inner | {"properties": required | inner["properties"], "additionalProperties": False}
            if has_properties
            else inner
        )

    scores = score_calls(bfcl, list, "tool_calls")
    for case, passed, reason in zip(bfcl, scores["passed"], scores["reason"], strict=True):
        schemas = {tool["name"]: forbid_additional_properties(tool["parameters"]) for tool in case["tools"]}
        assert passed == all(
            call["name"] in schemas and Draft202012Validator(schemas[call["name"]]).is_valid(call["arguments"])
            for call in case["expected_tool_calls"]
        ), reason
    assert (scores["passed"].sum(), len(bfcl)) == (795, 800)


def test_bfcl_calls_match_reordered_or_serialized_but_not_modified(bfcl):
    def serialize_and_reverse(calls):
        return [call | {"arguments": json.dumps(call["arguments"], sort_keys=True)} for call in reversed(calls)]

    def add_undeclared_argument(calls):
        return [*calls[:-1], calls[-1] | {"arguments": calls[-1]["arguments"] | {"made_up": 1}}]

    assert score_calls(bfcl, serialize_and_reverse, "tool_match")["passed"].sum() == len(bfcl)
    assert not score_calls(bfcl, lambda calls: calls[1:], "tool_match")["passed"].any()
    assert not score_calls(bfcl, add_undeclared_argument, "tool_match")["passed"].any()
    assert not score_calls(bfcl, add_undeclared_argument, "tool_calls")["passed"].any()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"tools": [{"name": "f", "parameters": {"type": "dict"}}]}, '"dict" is no type; use object'),
        ({"expected_tool_calls": [{"name": "f", "arguments": "{"}]}, "expected_tool_calls is broken"),
    ],
)
def test_invalid_case_is_unscored_instead_of_failed(case, message):
    result = et.score([{**case, "tool_calls": [{"name": "f", "arguments": {}}]}])
    assert result.verdicts["outcome"][0] == "unscored"
    assert message in result.scores["reason"][0]


def test_missing_tool_calls_column_fails_where_calls_are_expected():
    result = et.score([{"expected_tool_calls": [{"name": "f", "arguments": {"x": 1}}], "output": "Done!"}])
    assert result.scores["reason"].to_list() == ['expected f({"x":1}); found no call']


def test_a_recursive_schema_is_followed():
    node = {"type": "object", "properties": {"child": {"$ref": "#"}}}
    case = {"tools": [{"name": "tree", "parameters": node}]}
    result = {"tool_calls": [{"name": "tree", "arguments": {"child": {"child": {"leaf": 1}}}}]}
    assert et.scorers.get("tool_calls")(case, result).reason.endswith("invented $.child.child.leaf")


@pytest.mark.parametrize("expected_key", ["arguments", "parameters", "args", "input"])
@pytest.mark.parametrize("actual_key", ["arguments", "parameters", "args", "input"])
def test_arguments_are_checked_under_every_key(expected_key, actual_key):
    case = {
        "tools": [{"name": "f", "parameters": {"properties": {"days": {"type": "integer"}}}}],
        "expected_tool_calls": [{"name": "f", expected_key: {"days": 3}}],
    }
    arguments = [{"days": 3}, '{"days": 3}', {"days": 4}, {}, {"days": "3"}]
    results = [{"tool_calls": [{"name": "f", actual_key: value}]} for value in arguments]
    verdicts = {"tool_match": [True, True, False, False, False], "tool_calls": [True, True, True, True, False]}
    for name, expected in verdicts.items():
        assert [et.scorers.get(name)(case, result).passed for result in results] == expected
        assert et.score([case | result for result in results], scorers=[name]).scores["passed"].to_list() == expected
