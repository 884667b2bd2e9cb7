"""Precision, out-of-memory recovery and agreement between devices, through the public API with small networks."""

import random

import numpy as np
import pytest

import evaltools as et
from evaltools.models.batching import run_batches
from evaltools.models.loading import load_model, pin_model
from tests.tiny_models import DEVICES, VOCABULARY, requires_cuda, save_tiny_model

torch = pytest.importorskip("torch")

_rng = random.Random(0)
TEXTS = [" ".join(_rng.choices(VOCABULARY, k=_rng.randrange(2, 12))) for _ in range(24)]
ROWS = [
    {"input": first, "reference": first, "output": second} for first, second in zip(TEXTS, TEXTS[::-1], strict=True)
]
SCORER_NAMES = ["embedding", "bertscore", "entailment"]
TASK_NAMES = [*SCORER_NAMES, "classifier", "label_judge", "perplexity"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory, labels = tmp_path_factory.mktemp("models"), {0: "neutral", 1: "entailment"}
    return {
        "encoder": save_tiny_model(directory / "encoder"),
        "nli": save_tiny_model(directory / "nli", "AutoModelForSequenceClassification", id2label=labels),
        "causal": save_tiny_model(directory / "causal", "AutoModelForCausalLM", "llama", max_position_embeddings=1024),
    }


@pytest.fixture
def select_device(tmp_path_factory, monkeypatch):
    """Return a function that makes `device` the default, with an empty cache."""

    def select(device):
        monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device(device))

    select("cpu")
    return select


@pytest.fixture
def run_task(models, select_device, tmp_path_factory):
    """Return a function that gives the values of a task, and its signature or version."""

    def run(name, dtype="float32", **options):
        if name == "perplexity":
            result = et.perplexity(TEXTS, models["causal"], dtype=dtype)
            return result.table["cross_entropy"].to_numpy(), result.signature
        if name in SCORER_NAMES:
            scorer = make_scorer(models, name, dtype=dtype)
            return et.score(ROWS, scorers=[scorer]).scores["value"].to_numpy(), scorer.signature
        if name == "classifier":
            judge = et.judges.get("relevance", et.judges.Classifier(models["nli"], good="entailment", dtype=dtype))
        else:
            criterion = {"criterion": "good?", "labels": ["bad", "good", "good plan"], "passes": "good"}
            judge = et.judges.get("custom", et.systems.Local(models["causal"], dtype=dtype, **options), **criterion)
        return et.judge(ROWS, judge, to=tmp_path_factory.mktemp("judged")).table["score"].to_numpy(), judge.version

    return run


def make_scorer(models, name, **params):
    params |= {"layer": 1} if name == "bertscore" else {}
    return et.scorers.get(name, model=models["nli" if name == "entailment" else "encoder"], **params)


@requires_cuda
@pytest.mark.parametrize("name", TASK_NAMES)
def test_float32_on_cuda_equals_cpu(run_task, select_device, name):
    expected_values, expected_signature = run_task(name)
    select_device("cuda")
    allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    values, signature = run_task(name)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count
    assert signature == expected_signature and np.abs(values - expected_values).max() < 2e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", TASK_NAMES)
def test_half_precision_has_own_signature_and_cache_entries(run_task, select_device, name, device):
    select_device(device)
    (half_values, half_signature), (values, signature) = run_task(name, "bfloat16"), run_task(name)
    assert half_signature != signature and "dtype" not in signature
    assert 1e-5 * np.ptp(values) < np.abs(half_values - values).max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*SCORER_NAMES, "perplexity"])
def test_caller_precision_settings_are_ignored_and_kept(run_task, select_device, name, device):
    expected, _ = run_task(name)
    select_device(device)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            values, _ = run_task(name)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert np.abs(values - expected).max() < 2e-5


def test_label_judge_scores_do_not_depend_on_batch_size(run_task):
    (batched, _), (unbatched, _) = run_task("label_judge"), run_task("label_judge", batch_size=1)
    assert np.ptp(batched) > 1e-3 and np.abs(batched - unbatched).max() < 1e-5


def test_runs_with_different_dtypes_are_not_compared(models, select_device):
    baseline, candidate = (
        et.score(ROWS, scorers=[make_scorer(models, "embedding", threshold=0.9, dtype=dtype)])
        for dtype in ("float32", "float16")
    )
    with pytest.raises(et.InputError, match="dtype"):
        et.compare(baseline, candidate)


@pytest.mark.parametrize("dtypes", [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_judge_directory_refuses_another_dtype(models, select_device, tmp_path, dtypes):
    first, second = (
        et.judges.get("relevance", et.judges.Classifier(models["nli"], good="entailment", dtype=dtype))
        for dtype in dtypes
    )
    et.judge(ROWS, first, to=tmp_path)
    with pytest.raises(et.InputError, match="dtype was"):
        et.judge(ROWS, second, to=tmp_path)


def test_label_judge_version_includes_chat_template_kwargs(models):
    first, second = (
        et.judges.get("relevance", et.systems.Local(models["causal"], chat_template_kwargs={"enable_thinking": value}))
        for value in (True, False)
    )
    assert first.version != second.version


@pytest.mark.parametrize("name", [*SCORER_NAMES, "classifier", "perplexity"])
def test_every_batch_advances_progress(run_task, monkeypatch, name):
    advanced_rows = []

    def record_progress(batches, total, title):
        assert total == len(batches)
        advanced_rows.append([row for rows in batches for row in rows])
        return batches

    monkeypatch.setattr("evaltools.models.batching.track_progress", record_progress)
    run_task(name)
    assert set(advanced_rows[0]) >= set(range(len(ROWS)))


@pytest.mark.parametrize("name", SCORER_NAMES)
def test_float16_overflow_raises(models, select_device, tmp_path, name):
    from safetensors.torch import load_file, save_file

    directory = save_tiny_model(tmp_path, "AutoModelForSequenceClassification", id2label={0: "no", 1: "entailment"})
    weights = load_file(tmp_path / "model.safetensors")
    weights["bert.embeddings.word_embeddings.weight"] *= 1e7
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(et.InputError, match='NaN or infinity with dtype float16; set dtype="float32"'):
        et.score(ROWS, scorers=[make_scorer({"encoder": directory, "nli": directory}, name, dtype="float16")])


@pytest.fixture
def limit_tokens(monkeypatch):
    """Return a function that makes a forward pass over more than `max_tokens` run out of memory."""

    def limit(max_tokens):
        failures, embed = [], torch.nn.Embedding.forward

        def embed_or_fail(module, token_ids):
            if token_ids.numel() > max_tokens:
                failures.append(token_ids.shape)
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
            return embed(module, token_ids)

        monkeypatch.setattr(torch.nn.Embedding, "forward", embed_or_fail)
        return failures

    return limit


@pytest.mark.parametrize("name", [*SCORER_NAMES, "classifier", "perplexity"])
def test_out_of_memory_halves_batch(run_task, select_device, limit_tokens, name):
    expected, _ = run_task(name)
    select_device("cpu")
    failures = limit_tokens(40)
    assert np.abs(run_task(name)[0] - expected).max() < 2e-5 and failures


def test_generation_survives_out_of_memory(models, select_device, limit_tokens, tmp_path):
    system, cases = et.systems.Local(models["causal"], max_tokens=5), [{"input": text} for text in TEXTS]
    expected = et.generate(cases, system, to=tmp_path / "first").outputs
    failures = limit_tokens(20)
    assert et.generate(cases, system, to=tmp_path / "second").outputs.equals(expected) and failures


@pytest.mark.parametrize("name", TASK_NAMES)
def test_out_of_memory_on_one_input_names_remedy(run_task, limit_tokens, name):
    limit_tokens(4)
    with pytest.raises(et.InputError, match=r"does not fit in the free memory of device cpu; .*smaller model"):
        run_task(name)


def test_other_runtime_errors_are_not_retried():
    with pytest.raises(RuntimeError, match="size of tensor"):
        run_batches([[0, 1]], lambda rows: torch.ones(len(rows)) + torch.ones(3), "cpu", "Test")


@requires_cuda
def test_real_cuda_out_of_memory(models, tmp_path):
    batch_sizes, total_bytes = [], torch.cuda.mem_get_info()[1]

    def allocate_rows(rows):
        torch.empty(len(rows) * total_bytes // 20, dtype=torch.uint8, device="cuda")
        batch_sizes.append(len(rows))

    run_batches([list(range(40))], allocate_rows, "cuda", "Test")
    assert sum(batch_sizes) == 40 and max(batch_sizes) < 20
    pinned = pin_model(save_tiny_model(tmp_path, "AutoModelForCausalLM", "gpt2", max_position_embeddings=2_000_000))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(et.InputError, match="with dtype float32 does not fit in the free memory of device cuda"):
            load_model(pinned, "AutoModelForCausalLM", "cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@requires_cuda
def test_cuda_generation_equals_cpu(models, tmp_path):
    cases = [{"input": text} for text in TEXTS]
    cpu_outputs, cuda_outputs = (
        et.generate(cases, et.systems.Local(models["causal"], max_tokens=20, device=name), to=tmp_path / name).outputs
        for name in ("cpu", "cuda")
    )
    assert cuda_outputs.equals(cpu_outputs)
