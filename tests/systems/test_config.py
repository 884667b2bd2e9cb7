import tomllib

import pytest

import evaltools as et
from evaltools.systems import from_config


def test_from_config_builds_system_from_toml(server, tmp_path):
    (tmp_path / "corpus.jsonl").write_text('{"id": "d", "text": "refund rules"}\n')
    table = tomllib.loads(f"""
        provider = "openai"
        model = "mock"
        base_url = "{server.url}/v1"
        prompt = "{{documents}} | {{input}}"
        temperature = 1
        retriever = {{corpus = "corpus.jsonl", k = 3}}
    """)
    assert from_config(table, tmp_path)("refund?")["output"] == "echo: [d] refund rules | refund?"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"model": "m"}, "needs provider"),
        ({"provider": "opnai"}, 'did you mean "openai"'),
        ({"provider": "anthropic"}, "needs the setting model"),
        ({"provider": "local", "model": "m", "max_token": 5}, 'did you mean "max_tokens"'),
        ({"provider": "openai", "model": "m", "api_key": "x"}, "api_key_env"),
        ({"provider": "openai", "model": "m", "retriever": "corpus.jsonl"}, "retriever = "),
        ({"provider": "openai", "model": "m", "retriever": {"corpus": "c.csv", "top_k": 1}}, "top_k"),
    ],
)
def test_from_config_rejects_invalid_table(table, message, tmp_path):
    with pytest.raises(et.InputError, match=message):
        from_config(table, tmp_path)
