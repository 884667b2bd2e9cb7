"""Batched decoding with a causal language model.

`transformers.generate` pads every prompt, reads a shared system prompt once per row, and keeps computing
finished rows. Here a shared prefix is read once, and a row leaves the batch when it ends.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from evaltools.models.batching import run_batches
from evaltools.models.kv_cache import DecodingBatch
from evaltools.models.prefix_tree import (
    batch_by_prefix,
    run_prefix_tree,
    supports_explicit_positions,
    supports_prefix_tree,
)
from evaltools.models.reference_decoding import generate_tokens


@dataclass(frozen=True)
class TokenizedPrompt:
    tokens: Sequence[int]
    max_tokens: int
    seed: int = 0
    tools: Sequence[dict[str, Any]] | None = None
    """The tools in the prompt, whose schemas give the types of arguments in an untyped format such as XML."""


@dataclass(frozen=True)
class SamplingConfig:
    """Greedy at temperature 0. Each row has its own seed, so its samples do not depend on the batch."""

    temperature: float = 0.0
    top_p: float | None = None

    def sample_tokens(self, logits: torch.Tensor, generators: Sequence[torch.Generator]) -> torch.Tensor:
        if not self.temperature:
            return _select_highest(logits)
        probabilities = (logits.float() / self.temperature).softmax(-1)
        if self.top_p is not None:
            sorted_probabilities, order = probabilities.sort(-1, descending=True)
            probabilities = probabilities.scatter(
                -1, order, sorted_probabilities * (sorted_probabilities.cumsum(-1) - sorted_probabilities < self.top_p)
            )
        # This is how `torch.multinomial` samples, but that takes one generator for all rows.
        noise = torch.empty_like(probabilities)
        for row_noise, generator in zip(noise, generators, strict=True):
            row_noise.exponential_(generator=generator)
        return _select_highest(probabilities / noise)


def _select_highest(scores: torch.Tensor) -> torch.Tensor:
    highest_scores, tokens = scores.max(-1)
    if highest_scores.isnan().any():
        raise FloatingPointError('its logits are NaN; set dtype="float32"')
    return tokens


def decode_prompts(
    model: Any,
    prompts: Sequence[TokenizedPrompt],
    eos_token_ids: Collection[int],
    sampling: SamplingConfig,
    should_continue: Callable[[], bool] = lambda: True,
) -> list[list[int]]:
    """Return each prompt's new tokens, including the EOS token. Stop early once `should_continue()` is false."""
    completions: list[list[int]] = [[] for _ in prompts]
    can_batch = supports_explicit_positions(model)

    def decode_rows(rows: list[int]) -> None:
        if not should_continue():
            return
        batch = [prompts[row] for row in rows]
        generators = [torch.Generator(model.device).manual_seed(prompt.seed) for prompt in batch]
        if can_batch:
            new_tokens = _decode_batch(model, batch, generators, eos_token_ids, sampling, should_continue)
        else:
            choose_token, tokens = partial(sampling.sample_tokens, generators=generators), list(batch[0].tokens)
            new_tokens = [
                generate_tokens(model, tokens, batch[0].max_tokens, eos_token_ids, choose_token, should_continue)
            ]
        for row, tokens in zip(rows, new_tokens, strict=True):
            completions[row] = tokens

    lengths = [len(prompt.tokens) + prompt.max_tokens for prompt in prompts]
    batches = _plan_batches(model, [prompt.tokens for prompt in prompts], lengths)
    run_batches(batches, decode_rows, str(model.device), "Decoding")
    return completions


def _plan_batches(model: Any, prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> list[list[int]]:
    if supports_explicit_positions(model):
        return list(batch_by_prefix(prompts, lengths, model.device))
    return [[row] for row in range(len(prompts))]


def _decode_batch(
    model: Any,
    prompts: list[TokenizedPrompt],
    generators: list[torch.Generator],
    eos_token_ids: Collection[int],
    sampling: SamplingConfig,
    should_continue: Callable[[], bool],
) -> list[list[int]]:
    shares_prefixes = supports_prefix_tree(model, max(len(prompt.tokens) + prompt.max_tokens for prompt in prompts))
    max_new_tokens = max(prompt.max_tokens for prompt in prompts)
    batch = DecodingBatch(model, [prompt.tokens for prompt in prompts], max_new_tokens, shares_prefixes)
    completions: list[list[int]] = [[] for _ in prompts]
    rows = list(range(len(prompts)))
    while should_continue():
        next_tokens = sampling.sample_tokens(batch.logits, [generators[row] for row in rows])
        active_indices = []
        for index, (row, token) in enumerate(zip(rows, next_tokens.tolist(), strict=True)):
            completions[row].append(token)
            if token not in eos_token_ids and len(completions[row]) < prompts[row].max_tokens:
                active_indices.append(index)
        if not active_indices:
            break
        if len(active_indices) < len(rows):
            # The last rows fill the gaps, so that few have to move.
            indices = [
                index if index in active_indices else active_indices.pop() for index in range(len(active_indices))
            ]
            index_tensor = torch.tensor(indices, device=model.device)
            batch.select_rows(index_tensor)
            rows, next_tokens = [rows[index] for index in indices], next_tokens[index_tensor]
        batch.append_tokens(next_tokens)
    return completions


def compute_next_token_logprobs(model: Any, prompts: Sequence[Sequence[int]], token_ids: list[int]) -> torch.Tensor:
    """Return the log-probability of each of `token_ids` after each of `prompts`, on the CPU."""
    logprobs = torch.zeros(len(prompts), len(token_ids), dtype=torch.float32)

    def compute_rows(rows: list[int]) -> None:
        batch = [prompts[row] for row in rows]
        if supports_prefix_tree(model, max(map(len, batch))):
            logit_chunks: Iterable[torch.Tensor] = (chunk.outputs for chunk in run_prefix_tree(model, batch))
        elif supports_explicit_positions(model):
            logit_chunks = [DecodingBatch(model, batch, 0, shares_prefixes=False).logits]
        else:
            logit_chunks = [model(torch.tensor(batch, device=model.device)).logits[:, -1]]
        logprobs[rows] = torch.cat([logits.float().log_softmax(-1)[:, token_ids] for logits in logit_chunks]).cpu()

    run_batches(_plan_batches(model, prompts, list(map(len, prompts))), compute_rows, str(model.device), "Judging")
    return logprobs
