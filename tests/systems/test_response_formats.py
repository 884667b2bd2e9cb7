SCHEMA = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}
WRAPPED = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}


def test_wrapped_schema_is_sent_with_one_wrapper(server):
    server.openai(structured=True)({"input": "q", "json_schema": WRAPPED})
    server.anthropic(structured=WRAPPED)({"input": "q"})
    openai_body, anthropic_body = (call.body for call in server.calls)
    assert openai_body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert anthropic_body["output_config"]["format"]["schema"] == SCHEMA
