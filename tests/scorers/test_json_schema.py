import json

import pytest

import evaltools as et
from evaltools.text.response_formats import unwrap_schema

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
NAMED = {"name": "person", "description": "A person", "strict": True, "schema": SCHEMA}
WRAPPERS = [
    {"name": "person", "schema": SCHEMA},
    NAMED,
    {"type": "json_schema", "json_schema": NAMED},
    {"type": "json_schema", **NAMED},
    {"format": {"type": "json_schema", "schema": SCHEMA}},
    {"response_format": {"type": "json_schema", "json_schema": NAMED}},
]
UNUSABLE_SCHEMAS = [
    ({"name": "string"}, '$: "name" is not a JSON Schema keyword'),
    ({"name": "Ada", "age": 36}, '$: "name"'),
    ({"name": {"type": "string"}}, '$: "name"'),
    ({"title": "string", "year": "integer"}, '$: "year"'),
    ({"title": "Dune", "description": "A novel"}, '$: "title" is only an annotation'),
    ({"id": 7}, '$: "id"'),
    ({"format": "string"}, '$: "format"'),
    ({"$schema": "https://json-schema.org/draft/2020-12/schema", "name": "string"}, '$: "name"'),
    ({"type": "object", "name": {"type": "string"}}, '$: "name"'),
    ({"type": "object", "tags": ["string"]}, '$: "tags"'),
    ({"type": "object", "requried": ["name"]}, 'did you mean "required"'),
    ({"type": "string", "max_length": 3}, 'did you mean "maxLength"'),
    ({"properties": {"address": {"city": "string"}}}, '$.properties.address: "city"'),
    ({"properties": {"book": {"title": "string"}}}, '$.properties.book: "title"'),
    ({"anyOf": [{"type": "null"}, {"items": {"sku": "A1"}}]}, '$.anyOf[1].items: "sku"'),
    ({"properties": {"book": {"description": "A novel", "year": "integer"}}}, '$.properties.book: "year"'),
    ({"description": "A novel", "year": 1965}, '$: "year"'),
    ({"name": "person", "schema": {"age": "integer"}}, '$: "age"'),
]


@pytest.mark.parametrize(("schema", "message"), UNUSABLE_SCHEMAS)
def test_schema_that_ignores_its_fields_is_rejected(schema, message):
    case = {"id": "1", "input": "Who?", "json_schema": schema}
    tools = [[{"name": "f", key: schema}] for key in ("parameters", "input_schema")]
    rows = [{"json_schema": schema, "output": "42"}]
    rows += [{"tools": tool_list, "tool_calls": [{"name": "f", "arguments": {}}], "output": ""} for tool_list in tools]
    scores = et.score(rows).scores
    assert scores["value"].to_list() == [None] * 3
    assert all(message in reason for reason in scores["reason"])
    assert any(message in text for text in et.lint([case]).findings.filter(level="error")["message"])
    scorer = et.scorers.get("json", schema=schema)
    with pytest.raises(et.InputError, match="not a usable JSON Schema"):
        scorer({}, {"output": "42"})
    assert any(message in text for text in et.lint([{"input": "Who?"}], [scorer]).findings["message"])


@pytest.mark.parametrize(
    "schema",
    [
        {},
        True,
        {"$schema": "https://json-schema.org/draft/2020-12/schema"},
        {"name": "anything", "schema": {}},
        {"type": "integer", "name": "age", "unit": "years", "x-source": {"type": "string"}},
        {"properties": {"value": {"description": "Any value", "default": "string", "nullable": True}, "other": {}}},
        {"properties": {"title": {"type": "string"}, "schema": {"type": "string"}}},
        {"$ref": "#/components/Age", "components": {"Age": {"type": "integer"}}},
        {"type": "integer", "bsonType": "int", "tsType": "number", "widget": "list"},
        {"type": "integer", "defaultSnippets": [{"label": "list"}], "errorMessage": {"type": "integer"}},
        {"properties": {"a": {"type": "object", "properties": {}, "bsonType": "object", "allRequired": True}}},
        {"properties": {"a": {"type": "string", "formatExclusiveMinimum": "2020", "formatExclusiveMaximum": "2030"}}},
        {"properties": {"a": {"description": "d", "markdownDescription": "d"}, "b": {"markdownDescription": "d"}}},
        {"properties": {"a": {"description": "d", "deprecationMessage": "Use b"}}},
        {"enum": [42, {"name": "string"}], "examples": [{"name": "string"}]},
    ],
)
def test_annotations_and_extensions_are_accepted(schema):
    assert et.scorers.get("json")({"json_schema": schema}, {"output": "42"}).passed


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_response_formats_are_unwrapped(wrapper):
    assert unwrap_schema(wrapper) == SCHEMA
    outputs = [{"output": output} for output in ('{"name": "Ada"}', '{"name": 1}', "42")]
    from_cases = et.score([{"json_schema": json.dumps(wrapper), **output} for output in outputs])
    from_setting = et.score(outputs, scorers=[et.scorers.get("json", schema=wrapper)])
    assert from_cases.scores["passed"].to_list() == from_setting.scores["passed"].to_list() == [True, False, False]
    call = {"name": "f", "arguments": {"name": "Ada"}}
    assert et.scorers.get("tool_calls")(
        {"tools": [{"name": "f", "parameters": wrapper}]}, {"tool_calls": [call]}
    ).passed


def test_json_mode_requires_an_object():
    rows = [{"json_schema": {"type": "json_object"}, "output": output} for output in ("{}", "42")]
    assert et.score(rows).scores["passed"].to_list() == [True, False]
