"""Rendering templates, conversations and retrieved documents into messages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.systems import BM25, OpenAI

CORPUS = [{"id": "refunds", "text": "Refunds take 7 days."}, {"id": "sso", "text": "SSO takes a domain."}]


def render_messages(case, **settings):
    system = OpenAI("m", **settings)
    system.validate_cases([case], 1)
    return [(message["role"], message["content"]) for message in system.build_request(case).messages]


@pytest.mark.parametrize(
    ("prompt", "case", "expected"),
    [
        ("Q: {{ input }}\n", {}, "Q: why?\n"),
        ('Q: {input} Reply {"a": {"b": 1}} {#1}', {}, 'Q: why? Reply {"a": {"b": 1}} {#1}'),
        ("{context}|{input}", {"context": ["a", "b"]}, "a\n\nb|why?"),
        ("{% for c in context %}<{{ c }}>{% endfor %}", {"context": "one"}, "<one>"),
        ("{% if context %}{{ context }}{% endif %}{{ input }}", {"context": None}, "why?"),
        ("{json_schema} {n}", {"json_schema": {"x": True}, "n": 0}, '{"x":true} 0'),
    ],
)
def test_template_renders_expected_message(prompt, case, expected):
    assert render_messages({"input": "why?"} | case, prompt=prompt) == [("user", expected)]


@given(st.lists(st.sampled_from(["{{", "}}", "{%", "%}", "{input}", "7*7", "<b>", "\r\n", " "])).map("".join))
def test_cell_is_never_evaluated_as_template(text):
    assert render_messages({"input": text}, prompt="[{{ input }}]") == [("user", f"[{text}]")]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{{ inptu }}", 'did you mean "input"'),
        ("{reference}", "answer key"),
        ("{{ input }} {{ expected_sources }}", "answer key"),
        ("{{ input ", "prompt line 1"),
        ("Be brief.", "uses no column"),
        ("{{ input }} {topic}", "mixes {topic}"),
        ("{input} {topic}", 'cannot render prompt for case "c1"'),
        ("{{ input.__class__.__mro__ }}", "cannot render"),
    ],
)
def test_invalid_template_is_rejected(prompt, message):
    with pytest.raises(et.InputError, match=message):
        render_messages({"id": "c1", "input": "q", "topic": None}, prompt=prompt)


def test_missing_input_column_error_has_hint():
    with pytest.raises(et.InputError, match="columns="):
        render_messages({"question": "q"})


def test_prompt_wraps_last_message_of_conversation():
    turns = [("system", "Own."), ("user", "a"), ("assistant", "b"), ("user", "c")]
    case = {"input": [{"role": role, "content": text} for role, text in turns], "plan": "Team"}
    assert render_messages(case) == turns
    assert render_messages(case, prompt="Q: {input}", system_prompt="On {plan}.") == [
        ("system", "On Team.\n\nOwn."),
        *turns[1:3],
        ("user", "Q: c"),
    ]


def test_retriever_ids_k_and_version_are_recorded(server, run_directory):
    cases = [{"input": "how long does a refund take?"}]
    run = et.generate(cases, server.openai(retriever=BM25(CORPUS, k=1)), to=run_directory)
    assert server.prompts == ["[refunds] Refunds take 7 days.\n\nhow long does a refund take?"]
    assert run.outputs["retrieved"].to_list() == [["refunds"]]
    assert (run.manifest["retrieval_k"], run.manifest["index_version"]) == (1, BM25(CORPUS[::-1]).version)
    for changed, name in [(BM25(CORPUS, k=2), "retrieval_k"), (BM25(CORPUS[:1], k=1), "index_version")]:
        with pytest.raises(et.InputError, match=f"{name} was"):
            et.generate(cases, server.openai(retriever=changed), to=run_directory)


def test_custom_retriever_is_accepted():
    class StubRetriever:
        k, version = 1, "2"

        def search(self, query):
            return [{"id": 7, "text": query.upper()}]

    assert render_messages({"input": "q"}, retriever=StubRetriever(), system_prompt="{documents}") == [
        ("system", "[7] Q"),
        ("user", "q"),
    ]
    with pytest.raises(et.InputError, match="omits the retrieved documents"):
        OpenAI("m", retriever=StubRetriever(), prompt="{input}")
