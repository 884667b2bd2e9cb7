"""The jobs that run a local model, each through the public API and through a peer, for the CPU and GPU benchmarks.

A peer's model is loaded apart from ours, and it receives its inputs sorted by length, which minimizes its padding.
"""

import json
import os
import random
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from harness import print_speed_ratio

import evaltools as et
from evaltools.judges.prompts import render_judge_prompt

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_CORPUS_LINES = (Path(__file__).parent.parent / "data" / "corpus.jsonl").read_text(encoding="utf-8").splitlines()
SENTENCES = [text for line in _CORPUS_LINES for text in re.split(r"(?<=\.) ", json.loads(line)["text"])]
WORDS = " ".join(SENTENCES).split()
SYSTEM_PROMPT = "Answer from these documents.\n" + " ".join(WORDS[:200])
BERTSCORE_LAYER = 5


class Job(NamedTuple):
    title: str
    make_inputs: Callable
    """Maps a count and a random generator to a list of inputs."""
    run_evaltools: Callable
    """Maps a model, inputs, a scratch directory and a dtype to a value for each input."""
    peer_name: str
    load_peer: Callable
    """Maps a model, a device and a dtype to a function of inputs and a batch size."""
    has_same_values: bool = True
    peer_batch_size: int = 32


def make_span(generator, min_words, max_words):
    start = generator.randrange(len(WORDS) - max_words)
    return " ".join(WORDS[start : start + generator.randint(min_words, max_words)])


def make_span_pairs(count, generator):
    return [(make_span(generator, 6, 30), make_span(generator, 6, 30)) for _ in range(count)]


def make_sentence_pairs(count, generator):
    return [tuple(generator.sample(SENTENCES, 2)) for _ in range(count)]


def make_spans(min_words, max_words, count, generator):
    return [make_span(generator, min_words, max_words) for _ in range(count)]


def score_pairs(name, model, pairs, directory, **params):
    rows = [{"output": output, "reference": reference} for output, reference in pairs]
    return et.score(rows, scorers=[et.scorers.get(name, model=model, **params)]).scores["value"].to_list()


def judge_pairs(judge, column, pairs, directory):
    rows = [{"id": f"{index:06}", column: text, "output": output} for index, (text, output) in enumerate(pairs)]
    return et.judge(rows, judge, to=directory, progress=False).table.sort("id")["score"].to_list()


def judge_faithfulness(model, pairs, directory, **params):
    return judge_pairs(et.judges.get("faithfulness", et.judges.NLI(model, **params)), "context", pairs, directory)


def judge_relevance(model, pairs, directory, **params):
    return judge_pairs(et.judges.get("relevance", et.systems.Local(model, **params)), "input", pairs, directory)


def compute_cross_entropies(model, texts, directory, **params):
    return et.perplexity(texts, model, **params).table["cross_entropy"].to_list()


def generate_outputs(max_tokens, model, questions, directory, **params):
    cases = [{"id": f"{index:06}", "input": question} for index, question in enumerate(questions)]
    system = et.systems.Local(model, system_prompt=SYSTEM_PROMPT, max_tokens=max_tokens, **params)
    return et.generate(cases, system, to=directory, progress=False).outputs.sort("id")["output"].to_list()


def load_sentence_transformer(model, device, dtype):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(model, device=device, model_kwargs={"dtype": dtype})

    def compute_cosines(pairs, batch_size):
        vectors = encoder.encode(
            [text for pair in pairs for text in pair], batch_size=batch_size, normalize_embeddings=True
        )
        return np.einsum("ij,ij->i", vectors[::2], vectors[1::2], dtype=np.float32)

    return compute_cosines


def load_cross_encoder(model, device, dtype):
    from sentence_transformers import CrossEncoder

    encoder = CrossEncoder(model, device=device, model_kwargs={"dtype": dtype})
    column = encoder.model.config.label2id["entailment"]
    return lambda pairs, batch_size: encoder.predict(pairs, batch_size=batch_size, apply_softmax=True)[:, column]


def load_bert_scorer(model, device, dtype):
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=model, num_layers=BERTSCORE_LAYER, device=device)
    scorer._model.to(torch.float32 if dtype == "auto" else getattr(torch, dtype))
    return lambda pairs, batch_size: scorer.score(*map(list, zip(*pairs, strict=True)), batch_size=batch_size)[
        2
    ].tolist()


def load_transformers_loop(process_batch, padding_side, model, device, dtype):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side=padding_side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(device)

    @torch.inference_mode()
    def run_loop(inputs, batch_size):
        order, results = sorted(range(len(inputs)), key=lambda index: len(str(inputs[index]))), {}
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            results.update(zip(rows, process_batch(network, tokenizer, [inputs[row] for row in rows]), strict=True))
        return [results[index] for index in range(len(inputs))]

    return run_loop


def encode_chats(network, tokenizer, chats):
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    return batch.to(network.device)


def compute_batch_losses(network, tokenizer, texts):
    batch = tokenizer(texts, padding=True, return_tensors="pt").to(network.device)
    logits, mask = network(**batch, use_cache=False).logits, batch["attention_mask"][:, 1:]
    targets = batch["input_ids"].roll(-1, 1)
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
    return ((losses.view_as(targets)[:, :-1] * mask).sum(1) / mask.sum(1)).tolist()


render_relevance_prompt = partial(
    render_judge_prompt, et.judges.get("relevance", lambda case: "").criterion, label_only=True
)


def compute_batch_label_probabilities(network, tokenizer, pairs):
    """Read only each label's first token, which is less work than our judge does."""
    prompts = [render_relevance_prompt({"input": question, "output": output}) for question, output in pairs]
    batch = encode_chats(network, tokenizer, [[{"role": "user", "content": prompt}] for prompt in prompts])
    positions = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
    logits = network(**batch, position_ids=positions, use_cache=False, logits_to_keep=1).logits[:, -1]
    token_ids = [tokenizer.encode(label, add_special_tokens=False)[0] for label in ("NO", "YES")]
    return logits[:, token_ids].float().softmax(-1)[:, 1].tolist()


def generate_batch(max_tokens, network, tokenizer, questions):
    chats = [[{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": text}] for text in questions]
    batch = encode_chats(network, tokenizer, chats)
    tokens = network.generate(**batch, max_new_tokens=max_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id)
    return tokenizer.batch_decode(tokens[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)


def make_generation_job(max_tokens):
    return Job(
        f"`Local`, shared system prompt, {max_tokens} new tokens",
        partial(make_spans, 6, 30),
        partial(generate_outputs, max_tokens),
        "batched `generate`",
        partial(load_transformers_loop, partial(generate_batch, max_tokens), "left"),
    )


EMBEDDING = Job(
    "`embedding`",
    make_span_pairs,
    partial(score_pairs, "embedding"),
    "`SentenceTransformer.encode`",
    load_sentence_transformer,
)
BERTSCORE = Job(
    "`bertscore`",
    make_span_pairs,
    partial(score_pairs, "bertscore", layer=BERTSCORE_LAYER),
    "bert-score",
    load_bert_scorer,
    peer_batch_size=64,
)
ENTAILMENT = Job(
    "`entailment`",
    make_sentence_pairs,
    partial(score_pairs, "entailment"),
    "`CrossEncoder.predict`",
    load_cross_encoder,
)
NLI_JUDGE = ENTAILMENT._replace(title="NLI judge", run_evaltools=judge_faithfulness, has_same_values=False)
PERPLEXITY = Job(
    "Perplexity",
    partial(make_spans, 20, 100),
    compute_cross_entropies,
    "a batched transformers loop",
    partial(load_transformers_loop, compute_batch_losses, "right"),
)
LABEL_JUDGE = Job(
    "Label-probability judge",
    make_span_pairs,
    judge_relevance,
    "a batched transformers loop",
    partial(load_transformers_loop, compute_batch_label_probabilities, "left"),
    has_same_values=False,
)


@contextmanager
def use_empty_cache():
    """Yield a directory for a run, while the cache of model outputs is empty."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, EVALTOOLS_CACHE=directory):
        yield Path(directory, "run")


def time_call(function, *arguments, **options):
    """Return the seconds and the result. Every job returns host values, so it has waited for its device."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def time_evaltools(job, model, inputs, **params):
    with use_empty_cache() as directory:
        return time_call(job.run_evaltools, model, inputs, directory, **params)


def describe_agreement(values, expected_values):
    if isinstance(values[0], str):
        return f"{sum(a == b for a, b in zip(values, expected_values, strict=True))} of {len(values)} outputs equal"
    return f"{np.abs(np.subtract(values, expected_values)).max():.0e}"


def compare_on_cpu(job, model, small_count):
    """Print a row for `small_count` inputs and for ten times as many, in float32, with both models loaded."""
    generator, peer = random.Random(0), job.load_peer(model, "cpu", "float32")
    warm_up_inputs = job.make_inputs(1, generator)
    peer(warm_up_inputs, 1)
    with mock.patch("torch.accelerator.current_accelerator", return_value=None):
        time_evaltools(job, model, warm_up_inputs)
        for count in (small_count, 10 * small_count):
            inputs = job.make_inputs(count, generator)
            seconds, values = time_evaltools(job, model, inputs)
            peer_seconds, peer_values = time_call(peer, inputs, job.peer_batch_size)
            title = f"{job.title}, {model.rpartition('/')[2]}, {count:,} inputs"
            print_speed_ratio(title, seconds, job.peer_name, peer_seconds)
    if job.has_same_values:
        print(f"Difference from the peer: {describe_agreement(values, peer_values)}")
