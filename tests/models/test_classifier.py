import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.models.batching import batch_by_length
from evaltools.models.classifier import SequenceClassifier, _build_window_inputs
from evaltools.models.encoder import split_to_token_limit
from evaltools.models.loading import load_tokenizer, pin_model
from tests import tiny_models

HEAD = "AutoModelForSequenceClassification"


@pytest.fixture(scope="module")
def nli_directory(tmp_path_factory):
    labels = {0: "NEUTRAL", 1: "CONTRADICTION", 2: "ENTAILMENT"}
    return tiny_models.save_tiny_model(tmp_path_factory.mktemp("nli"), HEAD, id2label=labels)


def test_probabilities_match_transformers_pipeline(nli_directory):
    from transformers import pipeline

    premises, hypotheses = ["the cat sat on the mat", "a dog", "good", "a dog"], ["a cat sat", "bad", "the plan", "bad"]
    oracle = pipeline("text-classification", nli_directory, top_k=None, device="cpu")
    predictions = [
        oracle({"text": premise, "text_pair": hypothesis})
        for premise, hypothesis in zip(premises, hypotheses, strict=True)
    ]
    expected = [
        [{entry["label"]: entry["score"] for entry in row}[name] for row in predictions]
        for name in ("ENTAILMENT", "CONTRADICTION")
    ]
    assert np.allclose(
        SequenceClassifier(pin_model(nli_directory)).predict_entailment(premises, hypotheses), expected, atol=1e-5
    )


DEBERTA_V3_SETTINGS = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"]}
DEBERTA_V3_SETTINGS |= {"position_buckets": 16, "norm_rel_ebd": "layer_norm", "pooler_hidden_size": 16}


@pytest.mark.parametrize("device", tiny_models.DEVICES)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("deberta-v2", DEBERTA_V3_SETTINGS),
        ("deberta-v2", DEBERTA_V3_SETTINGS | {"conv_kernel_size": 3, "position_buckets": -1}),
        ("deberta-v2", DEBERTA_V3_SETTINGS | {"share_att_key": False}),
        ("roberta", {"pad_token_id": 0}),
        ("xlm-roberta", {"pad_token_id": 0}),
        ("electra", {}),
        ("gpt2", {}),
        ("gpt2", {"pad_token_id": 3}),
        ("llama", {}),
        ("llama", {"pad_token_id": 3}),
    ],
)
def test_logits_equal_unbatched_transformers(tmp_path, monkeypatch, kind, settings, device):
    import transformers

    monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path / "cache"))
    directory = tiny_models.save_tiny_model(tmp_path / "model", HEAD, kind, **settings)
    network, tokenizer = getattr(transformers, HEAD).from_pretrained(directory), load_tokenizer(pin_model(directory))
    items = [("the cat sat", "good"), ("the cat sat", "a bad plan [SEP]"), ("good", None), ("the cat", "")]
    for batch in (items, [(" ".join(tiny_models.VOCABULARY), "the dog sat on a mat"), ("a", None)]):
        encodings = [
            tokenizer([first], None if second is None else [second], return_tensors="pt") for first, second in batch
        ]
        expected = [network(**encoding).logits[0].tolist() for encoding in encodings]
        logits = SequenceClassifier(pin_model(directory), device).predict_logits(*zip(*batch, strict=True))
        assert np.allclose([grid[0, 0] for grid in logits], expected, atol=2e-5)


def test_windows_fit_overlap_and_cover_text(nli_directory):
    tokenizer = load_tokenizer(pin_model(nli_directory))
    words = list("abcdefghijklmnopqrstuvwxyz0123456789")
    grid = _build_window_inputs(tokenizer, 32, " ".join(words), " ".join(tiny_models.VOCABULARY))
    assert max(len(encoding["input_ids"]) for part in grid for encoding in part) <= 32
    decoded = [[tokenizer.decode(encoding["input_ids"][1:]).split("[SEP]")[:2] for encoding in part] for part in grid]
    assert " ".join(part[0][1] for part in decoded).split() == tiny_models.VOCABULARY
    windows = [first.split() for first, _ in decoded[0]]
    assert list(dict.fromkeys(word for window in windows for word in window)) == words
    assert all(later[0] in earlier for earlier, later in zip(windows, windows[1:], strict=False))  # noqa: RUF007


def test_long_pair_uses_best_window_and_weakest_part(nli_directory):
    model, pair = (
        SequenceClassifier(pin_model(nli_directory)),
        ([" ".join(tiny_models.VOCABULARY * 3)], [" ".join(tiny_models.VOCABULARY[::-1])]),
    )
    (grid,) = model.predict_probabilities(*pair)
    assert min(grid.shape[:2]) > 1
    assert model.predict_entailment(*pair)[0] == min(max(window[2] for window in part) for part in grid)


def test_single_output_model_uses_sigmoid_and_rejects_entailment(tmp_path):
    model = SequenceClassifier(pin_model(tiny_models.save_tiny_model(tmp_path, HEAD, num_labels=1)))
    (logit,), (probability,) = model.predict_logits(["good"]), model.predict_probabilities(["good"])
    assert probability.item() == pytest.approx(1 / (1 + np.exp(-logit.item())))
    with pytest.raises(et.InputError, match="not an entailment model"):
        model.predict_entailment(["a"], ["b"])


@given(st.lists(st.integers(1, 2000)), st.sampled_from(["cpu", "cuda"]))
def test_batches_partition_inputs_with_bounded_padding(lengths, device):
    batches = list(batch_by_length(lengths, device))
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    padding_counts = [sum(lengths[rows[0]] - lengths[row] for row in rows) for rows in batches]
    assert all(0 <= tokens <= (16 if device == "cpu" else 8192) for tokens in padding_counts)


@given(st.text("ab .\n語", max_size=80), st.integers(1, 20))
def test_chunks_fit_limit_and_concatenate_to_text(text, max_tokens):
    chunks = split_to_token_limit([text], lambda texts: list(map(len, texts)), max_tokens)
    assert "".join(chunk for _, chunk, _ in chunks) == text
    assert all(len(chunk) == size <= max_tokens for _, chunk, size in chunks)
