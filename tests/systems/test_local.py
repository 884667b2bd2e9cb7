"""A real instruction model, through the runner."""

import sys

import pytest

import evaltools as et
from evaltools.systems import Local

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_outputs_equal_transformers_pipeline(torch, run_directory):
    from transformers import pipeline

    system = Local(MODEL, max_tokens=9, device="cpu")
    questions = ["What is the capital of France?", "Write a long story."]
    run = et.generate([{"input": text} for text in [*questions, "word " * 9000]], system, to=run_directory)
    generator = pipeline(
        "text-generation", system.causal_model.network, tokenizer=system.causal_model.tokenizer, device="cpu"
    )
    chats = [[{"role": "user", "content": text}] for text in questions]
    expected = [
        generator(chat, max_new_tokens=9, do_sample=False)[0]["generated_text"][-1]["content"] for chat in chats
    ]
    assert run.outputs["output"].to_list() == [*expected, ""] and "Paris" in expected[0]
    assert run.outputs["status"].to_list() == ["ok", "truncated", "error"]
    assert "the context length is 8,192" in run.outputs["error"][2]
    assert len(run.manifest["revision"]) == 40 and "torch" in run.manifest["packages"]
    assert "latency_s" not in run.outputs.columns


def test_samples_differ_and_are_reproducible(torch, tmp_path):
    first, second = (
        et.generate([{"input": "Name a word."}], system, to=tmp_path / str(system.batch_size), samples=2).outputs
        for system in (Local(MODEL, max_tokens=3, temperature=2, batch_size=size) for size in (1, 2))
    )
    assert first["output"].n_unique() == 2 and first["output"].equals(second["output"])
    assert first["latency_s"].min() > 0


def test_model_directory_revision_changes_with_weights(torch, tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=49152, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=2)
    Local(MODEL).causal_model.tokenizer.save_pretrained(tmp_path / "model")
    table = {"provider": "local", "model": "model", "max_tokens": 2}
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "model")
    et.generate([{"input": "q"}], et.systems.from_config(table, tmp_path), to=tmp_path / "run")
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "model")
    with pytest.raises(et.InputError, match="revision was"):
        et.generate([{"input": "q"}], et.systems.from_config(table, tmp_path), to=tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "no/such/model"}, "cannot load the model"),
        ({"device": "abacus"}, "cannot be used"),
        ({"tools": [{"name": "refund"}]}, "cannot be given tools"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "does not use enable_thinking"),
        ({"chat_template_kwargs": {"tools": []}}, "cannot set tools"),
        ({"structured": True}, "does not support structured output"),
    ],
)
def test_invalid_local_system_creates_no_directory(torch, run_directory, cases, settings, message):
    with pytest.raises(et.InputError, match=message):
        et.generate(cases, Local(**{"model": MODEL} | settings), to=run_directory)
    assert not run_directory.exists()


def test_missing_torch_error_gives_install_command(monkeypatch, run_directory, cases):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(et.InputError, match=r'pip install "evaltools\[models\]"'):
        et.generate(cases, Local(MODEL), to=run_directory)
