"""Every local model job on a CUDA GPU: its speed beside a peer, and its agreement with the CPU.

    python benchmarks/gpu.py [JOB ...]
    python benchmarks/gpu.py --smoke-test    # tiny networks and inputs, on any device

The networks have the real architectures and random weights, so nothing is downloaded. docs/validation/gpu.md has the
method and the results.
"""

import argparse
import gc
import random
import re
import string
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import model_jobs
import torch
import transformers
from model_jobs import Job, describe_agreement, time_call, time_evaltools

CHAT_TEMPLATE = (
    "{% for message in messages %}[CLS]{{ message.role }} {{ message.content }}[SEP]{% endfor %}[CLS]assistant"
)
NLI_LABELS = ["entailment", "neutral", "contradiction"]
DEBERTA_SETTINGS = {
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "id2label": dict(enumerate(NLI_LABELS)),
    "label2id": {label: index for index, label in enumerate(NLI_LABELS)},
}
CPU_INPUT_COUNT = 16
MAX_REPEAT_SECONDS = 6


class Architecture(NamedTuple):
    model_type: str
    head: str
    checkpoint_dtype: str
    vocabulary_size: int
    layer_count: int
    hidden_size: int
    head_count: int
    extra_settings: dict


ARCHITECTURES = {
    "MiniLM-L6": Architecture("bert", "AutoModel", "float32", 30_522, 6, 384, 12, {}),
    "DistilBERT": Architecture("distilbert", "AutoModel", "float32", 30_522, 6, 768, 12, {}),
    "DeBERTa-v3-base": Architecture(
        "deberta-v2", "AutoModelForSequenceClassification", "float16", 128_100, 12, 768, 12, DEBERTA_SETTINGS
    ),
    "GPT-2": Architecture("gpt2", "AutoModelForCausalLM", "float32", 50_257, 12, 768, 12, {}),
    "SmolLM2-1.7B": Architecture("llama", "AutoModelForCausalLM", "bfloat16", 49_152, 24, 2_048, 32, {}),
}


class Benchmark(NamedTuple):
    job: Job
    architecture: str
    input_count: int
    half_dtype: str
    peer_batch_sizes: tuple[int, ...]


BENCHMARKS = {
    "embedding": Benchmark(model_jobs.EMBEDDING, "MiniLM-L6", 10_000, "float16", (128, 512, 2_048)),
    "bertscore": Benchmark(model_jobs.BERTSCORE, "DistilBERT", 4_000, "float16", (256, 1_024)),
    "entailment": Benchmark(model_jobs.ENTAILMENT, "DeBERTa-v3-base", 5_000, "float16", (128, 512, 2_048)),
    "nli": Benchmark(model_jobs.NLI_JUDGE, "DeBERTa-v3-base", 5_000, "float16", (128, 512, 2_048)),
    "perplexity": Benchmark(model_jobs.PERPLEXITY, "GPT-2", 5_000, "bfloat16", (128, 512)),
    "labels": Benchmark(model_jobs.LABEL_JUDGE, "SmolLM2-1.7B", 1_024, "bfloat16", (64, 256)),
    "generation": Benchmark(model_jobs.make_generation_job(64), "SmolLM2-1.7B", 256, "bfloat16", (128, 256)),
}


def build_tokenizer(architecture):
    """A WordPiece tokenizer in which each word of the inputs is one token."""
    text = " ".join([*model_jobs.WORDS, model_jobs.render_relevance_prompt({"input": "", "output": ""}), "Yes No"])
    characters = string.printable.strip()
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *characters,
        *(f"##{character}" for character in characters),
    ]
    tokens += [*re.findall(r"\w+", text), *(f"unused{index}" for index in range(architecture.vocabulary_size))]
    vocabulary = dict(zip(dict.fromkeys(tokens), range(architecture.vocabulary_size), strict=False))
    tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False, model_max_length=512)
    if architecture.model_type == "bert":
        return tokenizer
    is_causal = architecture.head == "AutoModelForCausalLM"
    if architecture.model_type == "distilbert":
        return transformers.DistilBertTokenizer(vocabulary, do_lower_case=False, model_max_length=512)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        model_max_length=512,
        pad_token="[PAD]",
        eos_token="[SEP]",
        chat_template=CHAT_TEMPLATE if is_causal else None,
    )


@cache
def save_model(name, root, device, is_tiny):
    architecture, directory = ARCHITECTURES[name], Path(root, name.lower())
    if is_tiny:
        architecture = architecture._replace(vocabulary_size=4_000, layer_count=6, hidden_size=16, head_count=2)
    config = transformers.AutoConfig.for_model(
        architecture.model_type,
        vocab_size=architecture.vocabulary_size,
        num_hidden_layers=architecture.layer_count,
        hidden_size=architecture.hidden_size,
        num_attention_heads=architecture.head_count,
        intermediate_size=4 * architecture.hidden_size,
        pad_token_id=0,
        bos_token_id=2,
        eos_token_id=3,
        **architecture.extra_settings,
    )
    torch.manual_seed(0)
    with torch.device(device):
        network = getattr(transformers, architecture.head).from_config(config, dtype=architecture.checkpoint_dtype)
    network.save_pretrained(directory)
    build_tokenizer(architecture).save_pretrained(directory)
    return str(directory)


def measure_min_seconds(run_timed):
    """The least time of up to three calls. There are always two, as the first loads models and compiles kernels."""
    times = []
    while len(times) < 2 or (len(times) < 3 and sum(times) < MAX_REPEAT_SECONDS):
        gc.collect()
        times.append(run_timed()[0])
    return min(times)


def run_benchmark(benchmark, model, device, input_count):
    job, half_dtype = benchmark.job, benchmark.half_dtype
    inputs = job.make_inputs(input_count, random.Random(0))
    sample = inputs[:CPU_INPUT_COUNT]
    with mock.patch("torch.accelerator.current_accelerator", return_value=None):
        cpu_values = time_evaltools(job, model, sample)[1]
    differences = [
        describe_agreement(time_evaltools(job, model, sample, dtype=dtype)[1], cpu_values)
        for dtype in ("float32", half_dtype)
    ]
    default_seconds, half_seconds = (
        measure_min_seconds(lambda params=params: time_evaltools(job, model, inputs, **params))
        for params in ({}, {"dtype": half_dtype})
    )
    default_peer, half_peer = (job.load_peer(model, device, dtype) for dtype in ("auto", half_dtype))
    peer_seconds = measure_min_seconds(lambda: time_call(default_peer, inputs, job.peer_batch_size))
    best_seconds, best_size = min(
        (measure_min_seconds(lambda size=size: time_call(half_peer, inputs, size)), size)
        for size in benchmark.peer_batch_sizes
    )
    peer_difference = describe_agreement(half_peer(sample, len(sample)), cpu_values) if job.has_same_values else ""
    cells = [f"{job.title}, {benchmark.architecture}, {input_count:,} inputs", job.peer_name]
    cells += [f"{default_seconds:.2f} s", f"{peer_seconds:.2f} s", f"{peer_seconds / default_seconds:.1f}"]
    cells += [f"{half_seconds:.2f} s", f"{best_seconds:.2f} s, batch {best_size}", f"{best_seconds / half_seconds:.1f}"]
    print("|", " | ".join([*cells, *differences, peer_difference]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(BENCHMARKS))
    parser.add_argument("--smoke-test", action="store_true")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not options.smoke_test:
        parser.error("there is no CUDA device; pass --smoke-test to check the script on the CPU")
    device_name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"{device_name}, torch {torch.__version__}, transformers {transformers.__version__}")
    print(
        "| Job | Peer | Defaults | Peer's defaults | Ratio | Half precision | Peer's best | Ratio "
        "| Difference from the CPU: float32 | Half precision | Peer in half precision |"
    )
    with tempfile.TemporaryDirectory() as root:
        for name in options.jobs or BENCHMARKS:
            benchmark = BENCHMARKS[name]
            model = save_model(benchmark.architecture, root, device, options.smoke_test)
            run_benchmark(benchmark, model, device, 2 if options.smoke_test else benchmark.input_count)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
