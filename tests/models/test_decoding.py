"""Batched decoding against transformers' own generate, on small networks with random weights."""

import random

import pytest

from tests.tiny_models import DEVICES

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from evaltools.models import decoding, kv_cache, prefix_tree  # noqa: E402
from evaltools.models.decoding import SamplingConfig, TokenizedPrompt, decode_prompts  # noqa: E402

EOS_TOKEN_IDS = {1, 2, 3, 4}
BASE_CONFIG = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
BASE_CONFIG |= {"bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.3}
GROUPED_QUERY_CONFIG = {"num_key_value_heads": 2, "intermediate_size": 48}
ARCHITECTURES = {"llama": GROUPED_QUERY_CONFIG, "mistral": GROUPED_QUERY_CONFIG | {"sliding_window": 6}, "gpt2": {}}
ARCHITECTURES |= {
    "qwen3": GROUPED_QUERY_CONFIG | {"head_dim": 8},
    "gemma2": GROUPED_QUERY_CONFIG | {"head_dim": 8, "sliding_window": 64, "tie_word_embeddings": False},
    "mixtral": GROUPED_QUERY_CONFIG | {"num_local_experts": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "falcon": {"alibi": True},
}
# The batched loop does not reproduce these.
ARCHITECTURES |= {"mamba": {}, "rwkv": {}}


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def make_model(kind="llama", device="cpu"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **BASE_CONFIG, **ARCHITECTURES[kind])
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def make_prompts():
    """With shared prefixes, a repeat, one that is a prefix of others, and one of a single token."""
    rng = random.Random(0)
    tails = [[rng.randrange(5, 40) for _ in range(rng.randrange(9))] for _ in range(9)]
    tokens = [[7, 8, 9, *tail] for tail in tails] + [[7, 8, 9], [7, 8, 9], [30], [31, 5, 6]]
    return [TokenizedPrompt(prompt_tokens, 6 + index % 7, seed=index) for index, prompt_tokens in enumerate(tokens)]


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batched_decoding_matches_generate(kind, device):
    model = make_model(kind)
    expected = [
        model.generate(
            torch.tensor([p.tokens]), max_new_tokens=p.max_tokens, eos_token_id=list(EOS_TOKEN_IDS), pad_token_id=1
        )[0, len(p.tokens) :].tolist()
        for p in make_prompts()
    ]
    assert {completion[-1] in EOS_TOKEN_IDS for completion in expected} == {True, False}
    assert decode_prompts(model.to(device), make_prompts(), EOS_TOKEN_IDS, SamplingConfig()) == expected


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_cache_growth_and_row_removal_keep_outputs(kind, device, monkeypatch):
    """The longest prompts reach the context length while the others continue."""
    model, rng = make_model(kind), random.Random(1)
    lengths = [rng.choice([3, 20, 1022]) if index < 6 else rng.randrange(1, 30) for index in range(40)]
    token_lists = [[rng.randrange(5, 40) for _ in range(length)] for length in lengths]
    prompts = [TokenizedPrompt(tokens, min(1024 - len(tokens), rng.randrange(1, 45))) for tokens in token_lists]
    monkeypatch.setattr(kv_cache, "GROWTH_TOKENS", 16)
    monkeypatch.setitem(prefix_tree.BATCH_TOKENS, "other", 50_000)
    completions = decode_prompts(model.to(device), prompts, set(), SamplingConfig())
    assert list(map(len, completions)) == [prompt.max_tokens for prompt in prompts]
    for tokens, completion in zip(token_lists, completions, strict=True):
        logits = model(torch.tensor([tokens + completion[:-1]], device=device)).logits[0, len(tokens) - 1 :]
        assert logits.argmax(-1).tolist() == completion


@pytest.mark.parametrize("chunk_tokens", [1, 9, 256])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_next_token_logprobs_equal_unbatched_forward_pass(kind, chunk_tokens, device, monkeypatch):
    model, prompts = make_model(kind), [prompt.tokens for prompt in make_prompts()]
    monkeypatch.setattr(prefix_tree, "CHUNK_TOKENS", dict.fromkeys(prefix_tree.CHUNK_TOKENS, chunk_tokens))
    expected = torch.cat([model(torch.tensor([prompt])).logits[:, -1].log_softmax(-1) for prompt in prompts])
    logprobs = decoding.compute_next_token_logprobs(model.to(device), prompts, [3, 39, 8])
    assert torch.allclose(logprobs, expected[:, [3, 39, 8]], atol=1e-4)


def test_shared_prefixes_are_read_once_in_one_pass():
    model, shapes = make_model(), []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, result: shapes.append(inputs[0].shape))
    decoding.compute_next_token_logprobs(model, [[5, 6, 7, 8], [9, 9], [5, 6, 9], [5, 6, 7, 9]], [0])
    assert shapes == [(1, len(["5", "56", "567", "5678", "5679", "569", "9", "99"]))]


def test_nan_logits_raise():
    model = make_model()
    model.lm_head.weight.data[7] = torch.nan
    with pytest.raises(FloatingPointError, match='dtype="float32"'):
        decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, SamplingConfig())


def test_sampling_equals_multinomial():
    logits = torch.randn(50, 40, generator=torch.Generator().manual_seed(0))
    first, second = ([torch.Generator().manual_seed(seed) for seed in range(50)] for _ in range(2))
    expected = [
        torch.multinomial(row.softmax(-1), 1, generator=first[index]).item() for index, row in enumerate(logits)
    ]
    assert SamplingConfig(1.0).sample_tokens(logits, second).tolist() == expected


def test_generate_fallback_samples_like_loop_and_ignores_model_generation_config(monkeypatch):
    model, sampling = make_model(), SamplingConfig(temperature=1.5, top_p=0.95)
    expected = decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, sampling)
    model.generation_config.repetition_penalty = 5.0
    monkeypatch.setattr(decoding, "supports_explicit_positions", lambda model: False)
    assert decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, sampling) == expected


def test_sample_depends_on_seed_not_batch(device):
    model, sampling = make_model(device=device), SamplingConfig(temperature=1.5, top_p=0.95)
    batched = decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, sampling)
    assert batched == [decode_prompts(model, [prompt], EOS_TOKEN_IDS, sampling)[0] for prompt in make_prompts()]
    assert batched != decode_prompts(
        model, [TokenizedPrompt(p.tokens, p.max_tokens, 99) for p in make_prompts()], EOS_TOKEN_IDS, sampling
    )


def test_top_p_keeps_smallest_sufficient_set():
    logits = torch.tensor([[0.15, 0.5, 0.05, 0.3]]).log().repeat(200, 1)
    generators = [torch.Generator().manual_seed(seed) for seed in range(200)]
    assert set(SamplingConfig(1.0, 0.7).sample_tokens(logits, generators).tolist()) == {1, 3}


def test_token_budget_shrinks_batches_without_changing_output(monkeypatch):
    model = make_model()
    expected = decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, SamplingConfig())
    rows = []
    model.register_forward_hook(lambda module, arguments, result: rows.append(len(result.logits)))
    monkeypatch.setitem(prefix_tree.BATCH_TOKENS, "other", 60)
    assert decode_prompts(model, make_prompts(), EOS_TOKEN_IDS, SamplingConfig()) == expected
    assert 1 < max(rows) <= 6
