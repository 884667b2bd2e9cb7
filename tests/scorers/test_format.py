import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.scorers.format import count_list_items

OBJECT = {"type": "object"}


def score_json(schemas_and_outputs, **columns):
    rows = [{"json_schema": schema, "output": output} for schema, output in schemas_and_outputs]
    return et.score(rows, scorers=["json"], **columns)


def test_the_json_schema_suite_passes_apart_from_remote_references(public_data):
    tests = [
        (group["schema"], test)
        for path in sorted((public_data / "json-schema-test-suite/tests/draft2020-12").glob("*.json"))
        for group in json.loads(path.read_text())
        for test in group["tests"]
    ]
    scores = score_json((schema, json.dumps(test["data"])) for schema, test in tests).scores.to_dicts()
    rejected_count = 0
    for (schema, test), score in zip(tests, scores, strict=True):
        if score["value"] is None:
            rejected_count += 1
            assert "localhost:1234" in score["reason"], (schema, score["reason"])
        else:
            assert score["passed"] == test["valid"], (schema, test)
    assert (len(tests) - rejected_count, rejected_count) == (1250, 49)


def test_schema_references_open_no_url_or_file(tmp_path):
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    (tmp_path / "any.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/any.json", (tmp_path / "any.json").as_uri()]
        schemas = [{keyword: url} for url in urls for keyword in ("$ref", "$dynamicRef", "$schema")]
        schemas += [{"$id": url, "$ref": "any.json?again"} for url in urls]
        result = {"output": "{}", "tool_calls": [{"name": "f", "arguments": {}}]}
        rows = [{"json_schema": s, "tools": [{"name": "f", "parameters": s}], **result} for s in schemas]
        scores = et.score(rows, scorers=["json", "tool_calls"]).scores
        server.shutdown()
    assert not requested_paths
    assert scores["value"].null_count() == 2 * len(schemas)


def test_invalid_schema_leaves_case_unscored_and_names_the_path():
    result = score_json([({"properties": {"a": {"type": "float"}}}, "{}"), (OBJECT, "{}")])
    assert result.verdicts["outcome"].to_list() == ["unscored", "pass"]
    assert '$.properties.a.type: "float" is no type' in result.scores["reason"][0]
    assert result.report["scorers"]["json"]["parse_rate"] == 1
    with pytest.raises(et.InputError, match="the schema is not a valid JSON Schema"):
        et.scorers.get("json", schema={"minimum": "5"})


def test_the_reason_names_the_constraint_and_the_path():
    schema = {"properties": {"line items": {"items": {"properties": {"price": {"minimum": 0}}}}}}
    reason = score_json([(schema, '{"line items": [{"price": 1}, {"price": -2}]}')]).scores["reason"][0]
    assert '"minimum" fails at $["line items"][1].price: -2 is less than the minimum of 0' in reason


def test_parse_rate_denominator_includes_incomplete_outputs():
    outputs = [("{}", "ok")] * 490 + [("[]", "ok")] * 3 + [("{", "ok")] * 4 + [("", "timeout")] * 3
    rows = [{"json_schema": OBJECT, "output": output, "status": status} for output, status in outputs]
    assert et.score(rows).report["scorers"]["json"]["parse_rate"] == 0.986


def test_without_complete_outputs_parse_rate_is_0_and_corpus_scores_are_absent():
    rows = [{"json_schema": OBJECT, "reference": "{}", "output": "", "status": "timeout"}]
    report = et.score(rows, scorers=["json", "bleu", "chrf"]).report["scorers"]
    assert report["json"]["parse_rate"] == 0
    assert "corpus" not in report["bleu"] | report["chrf"]


def test_deep_and_huge_outputs_fail_with_short_reasons():
    outputs = ["[" * 200_000, "[" * 201 + "]" * 201, "9" * 50_000, json.dumps(["word"] * 100_000), "{}"]
    result = score_json((OBJECT, output) for output in outputs)
    assert result.verdicts["outcome"].to_list() == ["fail"] * 4 + ["pass"]
    assert result.scores["reason"].str.len_chars().max() < 400
    max_depth_json = "[" * 200 + "]" * 200
    assert score_json([({}, max_depth_json), (OBJECT, max_depth_json)]).scores["passed"].to_list() == [True, False]


def test_schema_parameter_round_trips_through_a_run_directory(tmp_path):
    scorer = et.scorers.get("json", schema=OBJECT)
    et.score([{"output": "{}"}, {"output": "[]"}], scorers=[scorer]).save(tmp_path)
    assert et.score(tmp_path).scores["passed"].to_list() == [True, False]


@given(st.lists(st.tuples(st.sampled_from(["-", "*", "+", "1."]), st.integers(0, 3)), max_size=6), st.booleans())
def test_nested_list_items_are_not_counted(items, spaced):
    lines = ["Intro"]
    for marker, children in items:
        lines += [f"{marker} item", *[" " * (len(marker) + 1) + "- child"] * children]
    assert count_list_items(("\n\n" if spaced else "\n").join(lines)) == len(items)


def test_token_count_prefers_output_tokens_over_the_tokenizer(tmp_path):
    rows = [{"token_budget": 3, "output": "a b c d", "output_tokens": tokens} for tokens in (2, None)]
    assert et.score(rows).verdicts["outcome"].to_list() == ["pass", "unscored"]

    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    scores = et.score(rows, scorers=[et.scorers.get("token_budget", tokenizer=str(tmp_path))]).scores
    assert scores["reason"].to_list() == [None, "expected at most 3 tokens; found 4"]
    with pytest.raises(et.InputError, match="cannot load the tokenizer"):
        et.score(rows, scorers=[et.scorers.get("token_budget", tokenizer=str(tmp_path.parent))])
