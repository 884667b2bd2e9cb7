import json

import pytest

from evaltools import InputError
from evaltools.cli import main
from evaltools.comparison.comparison import compare
from evaltools.importers import import_run


def line(name, body, code=200):
    return {"id": "batch_req_1", "custom_id": name, "response": {"status_code": code, "body": body}, "error": None}


def chat(name, *contents, finish="stop", **message):
    choices = [
        {"index": index, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
        for index, content in enumerate(contents)
    ]
    usage = {"prompt_tokens": 812, "completion_tokens": 214, "prompt_tokens_details": {"cached_tokens": 0}}
    return line(name, {"object": "chat.completion", "model": "m-2025", "choices": choices, "usage": usage})


def response(name, *items, **fields):
    usage = {"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 3}}
    return line(name, {"object": "response", "status": "completed", "output": items, "usage": usage, **fields})


def request(name, question, system="Be brief."):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    body = {"model": "m", "messages": messages, "temperature": 0, "user": "someone"}
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def expired(name):
    return {"custom_id": name, "response": None, "error": {"code": "batch_expired", "message": "Not run in time."}}


def cases(names):
    return [{"id": name, "must_contain": "Paris"} for name in names]


def test_each_ending_of_a_chat_completion(write):
    output = [
        chat("a", "Paris"),
        chat("b", "Paris is", finish="length"),
        chat("c", None, refusal="I cannot help."),
        chat("d", "<think>Paris"),
        chat("e", None, tool_calls=[{"type": "function", "function": {"name": "f", "arguments": "{bad"}}]),
    ]
    errors = [expired("f"), line("g", {"error": {"message": "Bad request"}}, 400), line("h", {}, 500)]
    scored = import_run([write(output), write(errors)], cases=cases("abcdefghi"))
    expected = ["pass", "truncated", "fail", "truncated", "fail", "timeout", "error", "error", "missing"]
    assert scored.verdicts["outcome"].to_list() == expected
    assert scored.outputs["output"][2] == "I cannot help."
    assert json.loads(scored.outputs["tool_calls"][4]) == [{"name": "f", "arguments": "{bad"}]
    assert scored.outputs["error"].to_list()[-2:] == ["Bad request", "HTTP 500"]


def test_each_ending_of_a_response(write):
    reply_text = {"type": "message", "content": [{"type": "output_text", "text": "Paris"}]}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm, Paris."}]}
    output = [
        response("a", thought, reply_text),
        response("b", reply_text, status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        response("c", thought, {"type": "function_call", "name": "f", "arguments": "{}"}),
        response("d", status="failed", error={"code": "server_error", "message": "Failed."}),
        response("e", reply_text, status="cancelled"),
    ]
    scored = import_run(write(output), cases=cases("abcde"))
    assert scored.verdicts["outcome"].to_list() == ["pass", "truncated", "fail", "error", "error"]
    assert scored.outputs.select("output", "reasoning", "cached_input_tokens").row(0) == ("Paris", "Hm, Paris.", 3)


def test_cost(write):
    scored = import_run(write([chat("a", "Paris")]), prices={"input": 2.5, "output": 10})
    assert scored.report["operations"]["cost"] == pytest.approx(0.00417)


def test_the_input_file_gives_the_questions_and_the_manifest(write):
    def run(system, answers):
        request_input = write([request(name, f"Capital {name}?", system) for name in "abc"], f"{len(system)}.jsonl")
        return import_run(write(answers), cases=request_input, scorers=["regex(pattern='Paris')"])

    old = run("Be brief.", [chat("b", "Paris"), chat("a", "Paris"), chat("c", "Paris")])
    new = run("Be very brief.", [chat("a", "Paris"), chat("b", "Rome")])
    assert new.cases["input"].to_list() == ["Capital a?", "Capital b?", "Capital c?"]
    assert (new.manifest["model"], new.manifest["sampling"]) == ("m", {"temperature": 0})
    assert old.manifest["prompt_hash"] != new.manifest["prompt_hash"]
    assert compare(old, new).flips["id"].to_list() == ["b", "c"]


def test_changed_template_compares_with_user_cases(write):
    runs = [
        import_run([write([chat("a", answer)]), write([request("a", request_input)])], cases=cases("a"))
        for request_input, answer in (("Capital?", "Paris"), ("Q: Capital?", "Rome"))
    ]
    assert compare(*runs).report["regressed"] == 1


def test_choices_are_samples(write):
    scored = import_run(write([chat("a", "Paris", "Rome"), chat("b", "Paris", "Paris")]), cases=cases("ab"))
    assert scored.report["micro"]["rate"] == 0.75


@pytest.mark.parametrize("step", [1, -1])
def test_a_second_batch_replaces_errors_only(write, step):
    scored = import_run(write([expired("a"), chat("a", "Paris")][::step]))
    assert scored.outputs.select("status", "retries").rows() == [("ok", 1)]
    with pytest.raises(InputError, match=r'line 2: custom_id "a" was already answered'):
        import_run(write([chat("a", "Paris"), chat("a", "Rome")]))


def test_files_that_do_not_belong_together(write):
    output, request_input = write([chat("a", "Paris")]), write([request("b", "?")])
    with pytest.raises(InputError, match="is a batch's input file"):
        import_run(request_input)
    with pytest.raises(InputError, match='"a" is not in the input file'):
        import_run([output, request_input])
    with pytest.raises(InputError, match='answers id "a", which is not in the cases'):
        import_run(output, cases=cases("b"))
    with pytest.raises(InputError, match='no "id" column'):
        import_run(output, cases=[{"must_contain": "Paris"}])


def test_an_answer_that_a_filter_or_the_server_stopped(write):
    reply_text = {"type": "message", "content": [{"type": "output_text", "text": "Paris"}]}
    output = [
        chat("a", "Paris", finish="content_filter"),
        chat("b", None, finish="content_filter"),
        chat("c", "Paris", finish="abort"),
        response("d", reply_text, status="incomplete", incomplete_details={"reason": "content_filter"}),
    ]
    assert import_run(write(output)).outputs["status"].to_list() == ["truncated", "ok", "error", "truncated"]


@pytest.mark.parametrize(("config", "flags"), [('columns = {key = "id"}', []), ("", ["--column", "key=id"])])
def test_the_command_maps_the_cases_columns(write, tmp_path, monkeypatch, capsys, config, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eval.toml").write_text(config)
    user_cases = write([{"key": "a", "must_contain": "Paris"}], "own.jsonl")
    assert (
        main(["import", str(write([chat("a", "Paris")])), "--to", "run", "--cases", str(user_cases), "--json", *flags])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["micro"]["passed"] == 1
