import math
import subprocess
import sys

import pytest

import evaltools as et
from tests import tiny_models

TEXTS = ["the cat sat on the mat", "", "good", "a refund is not available within 30 days, é", "a dog"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return tiny_models.save_tiny_model(tmp_path_factory.mktemp("causal"), "AutoModelForCausalLM", "gpt2")


def load_model(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)


def compute_nats(model, tokens, context_length=1):
    """Return the summed transformers loss over the tokens after the first `context_length`."""
    import torch

    ids = torch.tensor([tokens])
    labels = torch.tensor([[-100] * context_length + tokens[context_length:]])
    return model(ids, labels=labels).loss.item() * (len(tokens) - context_length)


@pytest.mark.parametrize("name", [None, pytest.param("distilbert/distilgpt2", marks=pytest.mark.models)])
def test_perplexity_matches_unbatched_loss_at_any_batch_size(model_directory, name):
    tokenizer, model = load_model(name or model_directory)
    tokens = [ids for ids in map(tokenizer.encode, TEXTS) if len(ids) > 1]
    losses, counts = [compute_nats(model, ids) for ids in tokens], [len(ids) - 1 for ids in tokens]
    predicted_text = " cat sat on the mat" + " refund is not available within 30 days, é" + " dog"
    for batch_size in (1, 2, 64):
        result = et.perplexity(TEXTS, name or model_directory, batch_size=batch_size)
        assert result.perplexity == pytest.approx(math.exp(sum(losses) / sum(counts)), rel=1e-5)
        assert result.bits_per_char == pytest.approx(sum(losses) / math.log(2) / len(predicted_text), rel=1e-5)
        assert result.bits_per_byte == pytest.approx(sum(losses) / math.log(2) / len(predicted_text.encode()), rel=1e-5)
        text_perplexities = [math.exp(loss / n) for loss, n in zip(losses, counts, strict=True)]
        assert result.table["perplexity"].drop_nulls().to_list() == pytest.approx(text_perplexities, rel=1e-4)
        assert result.table["perplexity"].is_null().arg_true().to_list() == [1, 2]


@pytest.mark.parametrize(("window", "stride"), [(8, 1), (8, 7), (None, None)])
def test_sliding_window_predicts_each_token_once(model_directory, window, stride):
    tokenizer, model = load_model(model_directory)
    text = " ".join(tiny_models.VOCABULARY * 3)
    tokens, size, step = tokenizer.encode(text), window or 32, stride or 16
    expected = compute_nats(model, tokens[:size])
    for start in range(size, len(tokens), step):
        end = min(start + step, len(tokens))
        expected += compute_nats(model, tokens[end - size : end], size - (end - start))
    result = et.perplexity([text], model_directory, window=window, stride=stride)
    assert result.tokens == len(tokens) - 1
    assert result.cross_entropy == pytest.approx(expected / result.tokens, rel=1e-5)


@pytest.mark.parametrize("prompt", ["the cat", "the cat " * 40])
def test_prompt_tokens_are_not_predicted(model_directory, prompt):
    tokenizer, model = load_model(model_directory)
    tokens = tokenizer.encode(prompt + " sat on")[-32:]
    result = et.perplexity([" sat on", ""], model_directory, prompt=prompt)
    assert result.table.select("tokens", "chars").rows() == [(2, 7), (0, 0)]
    assert result.cross_entropy == pytest.approx(compute_nats(model, tokens, len(tokens) - 2) / 2, rel=1e-5)


def test_masked_model_is_rejected(tmp_path):
    with pytest.raises(et.InputError, match="looks ahead"):
        et.perplexity(TEXTS, tiny_models.save_tiny_model(tmp_path, "AutoModelForMaskedLM"))


def test_corpus_metrics_are_weighted_by_tokens():
    result = et.perplexity(logprobs=[[None, -5], [-2] * 9, []])
    assert result.perplexity == pytest.approx(9.974, abs=5e-4)
    assert result.bits_per_byte is None
    assert et.perplexity(["é"], logprobs=[[math.log(0.25)]]).bits_per_byte == pytest.approx(1)
    assert et.perplexity(["ab", "cd"], logprobs=[[None, -1], [-1]]).bits_per_char is None
    empty = et.perplexity([""], logprobs=[[]])
    assert empty.perplexity is None
    assert "no token to predict" in repr(empty)


def test_logprobs_work_without_torch_and_model_error_names_the_extra():
    program = """
import sys; sys.modules.update(torch=None, transformers=None)
import evaltools as et
print(et.perplexity(logprobs=[iter([-1.0])]))
et.perplexity(["a"], "gpt2")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Perplexity: 2.72" in result.stdout and 'pip install "evaltools[models]"' in result.stderr


def test_flags_view_explains_missing_bits_per_byte():
    result = et.perplexity(["some text"] * 12, logprobs=[[None] + [-1] * 9] * 12)
    assert "need bits per byte" in repr(et.views.perplexity.flags(result))


def test_flags_novel_texts_and_the_change_between_models():
    sentence = "The quick brown fox jumps over <b>a</b> lazy dog."
    texts = [sentence] * 23 + ["Try again later. " * 20, "short"]
    losses = [3 + i / 50 for i in range(20)] + [0.5, 12, 6.5, 0.5, 50]
    logprobs = [[-loss] * (len(text) // 4) for text, loss in zip(texts, losses, strict=True)]
    result = et.perplexity(texts, logprobs=logprobs)
    flagged = result.flags.drop_nulls("flag")
    assert dict(flagged.select("id", "flag").rows()) == {"21": "easy", "22": "gibberish", "24": "repetitive"}
    assert result.novel(2)["id"].to_list() == ["23", "20"]
    assert "<b>a</b>" not in et.views.perplexity.flags(result).to_html()
    better = et.perplexity(texts, logprobs=[[value / 2 for value in text_logprobs] for text_logprobs in logprobs])
    assert better.change_from(result).delta == pytest.approx(-result.bits_per_byte / 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": ["a"]}, "texts and a model, or else logprobs"),
        ({"logprobs": [[0.5]]}, "none above 0"),
        ({"logprobs": [-1.0, -2.0]}, "logprobs of text 1"),
        ({"texts": ["a", "b"], "logprobs": [[-1]]}, "2 texts and 1 list"),
        ({"logprobs": -1.0}, "logprobs of text 1"),
        ({"texts": ["a"], "model": object()}, "give its name"),
        ({"texts": "one text", "model": "m"}, "texts in a list"),
        ({"texts": ["a"], "model": "m", "batch_size": 0}, "batch_size must be greater than 0, got 0"),
        ({"texts": ["a"], "model": "m", "prompt": ["x", "y"]}, "a list of 1"),
    ],
)
def test_invalid_input_error_has_hint(arguments, message):
    with pytest.raises(et.InputError, match=message):
        et.perplexity(**arguments)
