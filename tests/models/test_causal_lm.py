"""Parsing completions, chat-template variables and offline loading, with a real tokenizer and scripted tokens."""

import socket
from dataclasses import replace

import pytest

import evaltools as et

transformers = pytest.importorskip("transformers")

from evaltools.models import causal_lm, loading  # noqa: E402
from evaltools.models.embedder import Embedder, pin_embedder  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOL = {"name": "refund", "parameters": {"type": "object", "properties": {"id": {"type": "integer"}}}}
CALL = '<tool_call>{"name": "refund", "arguments": {"id": "1"}}</tool_call>'
XML_CALL = "<tool_call>\n<function=refund>\n<parameter=id>\n1\n</parameter>\n</function>\n</tool_call>"
BRACKET_TEMPLATE = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "thinking": {"open": "[THINK]", "close": "[/THINK]", "content": "text"},
        "tool_calls": {"open": "[TOOL_CALLS]", "close": "<|im_end|>", "content": "json"},
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}


@pytest.fixture
def make_system(tmp_path, monkeypatch):
    """Return a factory of systems that complete every prompt with `completion`."""

    def make(completion, instructions, model_type="llama", response_template=None, **settings):
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        tokenizer.response_template = response_template
        tokenizer.chat_template = (
            f"{{{{ tools }}}}{instructions}{{{{ messages[-1].content }}}}<|im_start|>assistant\n"
            "{% if enable_thinking %}<think>{% endif %}"
        )
        tokenizer.save_pretrained(tmp_path)
        config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=2)
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
        tokens = [*tokenizer.encode(completion), tokenizer.eos_token_id]
        monkeypatch.setattr(causal_lm, "load_config", lambda pinned: transformers.AutoConfig.for_model(model_type))
        monkeypatch.setattr(causal_lm, "decode_prompts", lambda network, prompts, *_: [tokens] * len(prompts))
        return et.systems.Local(str(tmp_path), **settings)

    return make


@pytest.mark.parametrize(
    ("completion", "model", "expected"),
    [
        (f"<think>{CALL}</think>Wait. {CALL}", {"instructions": "<tool_call>"}, ("Wait.", CALL, [{"id": "1"}])),
        (CALL[:30], {"instructions": "<tool_call>"}, (CALL[:30], None, [])),
        (XML_CALL, {"instructions": "<tool_call><function=", "model_type": "qwen3_5"}, ("", None, [{"id": 1}])),
        (
            '[THINK]so[/THINK]Wait.[TOOL_CALLS][{"name": "refund", "arguments": {"id": 1}}]',
            {"instructions": "", "response_template": BRACKET_TEMPLATE},
            ("Wait.", "so", [{"id": 1}]),
        ),
    ],
)
def test_completion_is_parsed_with_response_template(make_system, completion, model, expected):
    row = make_system(completion, **model, tools=[TOOL])("q")
    assert (
        row["output"],
        row.get("reasoning"),
        [call["arguments"] for call in row.get("tool_calls") or []],
    ) == expected


def test_tools_are_refused_without_parser(make_system):
    with pytest.raises(et.InputError, match="no response_template"):
        make_system("", "[TOOL_CALLS]", tools=[TOOL])("q")


def test_chat_template_kwargs_reach_template_and_manifest(make_system, tmp_path_factory):
    system = make_system("so</think>4", "", "qwen3", chat_template_kwargs={"enable_thinking": True})
    run = et.generate([{"input": "q"}], system, to=tmp_path_factory.mktemp("run"))
    assert run.outputs.select("output", "reasoning").rows() == [("4", "so")]
    prompt_tokens = system.causal_model.encode_messages([{"role": "user", "content": "q"}])
    assert system.causal_model.tokenizer.decode(prompt_tokens).endswith("<think>")
    with pytest.raises(et.InputError, match="chat_template_kwargs was"):
        et.generate([{"input": "q"}], replace(system, chat_template_kwargs=None), to=run.directory)


def test_prefix_is_embedded_and_cached_separately():
    model = pin_embedder("all-MiniLM-L6-v2")
    plain, prefixed = Embedder(model)(["a refund", "query: a refund"]), Embedder(model, prefix="query: ")(["a refund"])
    assert prefixed[0] == pytest.approx(plain[1], abs=1e-5) and prefixed[0] @ plain[0] < 0.99
    seen_texts = []
    scorer = et.scorers.get(
        "embedding", model=lambda texts: seen_texts.extend(texts) or [[1]] * len(texts), prefix="q: "
    )
    scorer({"reference": "a"}, {"output": "b"})
    assert sorted(seen_texts) == ["q: a", "q: b"]


def test_downloaded_model_loads_without_waiting_for_hub(monkeypatch):
    from huggingface_hub import constants, get_session

    from evaltools.models.embedder import _load_embedding_model

    pinned = pin_embedder("all-MiniLM-L6-v2")
    _load_embedding_model(pinned, "cpu")  # downloads it if necessary
    requested_urls, send = [], get_session().send

    def send_to_silent_hub_only(request, **options):
        requested_urls.append(str(request.url).rstrip("/"))
        assert request.url.host == "127.0.0.1"
        return send(request, **options)

    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        monkeypatch.setattr(get_session(), "send", send_to_silent_hub_only)
        monkeypatch.setattr(loading, "_HUB_TIMEOUT_SECONDS", 0.05)
        loading._should_load_offline.cache_clear()
        try:
            assert _load_embedding_model.__wrapped__(pinned, "cpu").max_seq_length == 256
            assert loading.load_tokenizer.__wrapped__(pinned).vocab_size == 30522
            assert loading.load_model.__wrapped__(pinned, "AutoModel", "cpu").config.hidden_size == 384
        finally:
            loading._should_load_offline.cache_clear()
    assert requested_urls == [constants.ENDPOINT]
