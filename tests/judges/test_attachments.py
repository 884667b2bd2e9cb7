import json

import pytest

import evaltools as et
from tests.judges.scripted import make_judge_reply
from tests.mock_server import MockServer


def make_case(image_data):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image_data}"}}
    content = [{"type": "text", "text": "What is shown?"}, image]
    return {"id": "1", "input": [{"role": "user", "content": content}], "context": "A cat.", "output": "It is a cat."}


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_hosted_judge_receives_image_and_caches_by_it(tmp_path, provider):
    with MockServer(lambda call: make_judge_reply("YES")) as server:
        judge = et.judges.get("relevance", getattr(server, provider)())
        assert et.judges.estimate([make_case("AAAA")], judge).input_tokens > 1_000
        judgments = [et.judge([make_case(data)], judge, to=tmp_path) for data in ("AAAA", "BBBB", "BBBB")]
    assert [(run.spend.requests, run.table["label"].item()) for run in judgments] == [
        (1, "YES"),
        (1, "YES"),
        (0, "YES"),
    ]
    parts = server.calls[-1].body["messages"][-1]["content"]
    assert "What is shown?" in parts[0]["text"] and "BBBB" in json.dumps(parts[-1])


def test_pairwise_function_receives_image_inside_tool_result(tmp_path):
    image, requests = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}, []
    messages = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [image]}]}]
    judge = et.judges.get("pairwise", lambda case: requests.append(case["input"]) or make_judge_reply("TIE"))
    outputs = {name: [{"id": "1", "output": name}] for name in "ab"}
    et.judges.pairwise([{"id": "1", "input": messages}], outputs, judge, tmp_path)
    assert [request[0]["content"][-1] for request in requests] == [image, image]


def test_local_judge_gives_no_verdict_on_image(tmp_path):
    judgments = et.judge([make_case("AAAA")], et.judges.get("faithfulness"), to=tmp_path)
    assert "reads only text" in judgments.unscored["error"].item()
    assert et.score([make_case("AAAA")], scorers=[judgments]).verdicts["outcome"].item() == "unscored"
