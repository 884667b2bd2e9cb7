"""Token log-probabilities of texts under a causal language model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.models.batching import batch_by_length, configure_inference, pad_encodings, require_finite, run_batches
from evaltools.tables import Row

if TYPE_CHECKING:
    from evaltools.models.causal_lm import CausalModel

ConditioningPrompt = str | Sequence[Row] | None

_MAX_LOGIT_COUNT, _MAX_CUDA_LOGIT_COUNT = 1 << 28, 1 << 30
"""Limits the logits of a batch to 1 GiB in float32, and to 4 GiB on CUDA, where out-of-memory is recoverable."""
_CPU_LOSS_TOKENS, _ACCELERATOR_LOSS_TOKENS = 16, 4_096
"""The tokens per call of the loss, which copies their logits. On a CPU the copy should stay in the L3 cache."""
_MAX_DEFAULT_WINDOW = 2_048


@dataclass(frozen=True)
class Likelihood:
    """The natural log of each predicted token's probability, and the part of the text that those tokens cover."""

    logprobs: NDArray[np.float64]
    predicted_text: str | None


@dataclass(frozen=True)
class _Window:
    text_index: int
    tokens: list[int]
    target_count: int
    """The number of trailing tokens that are predicted. The rest are context."""


def resolve_window_size(model: CausalModel, window: int | None) -> int:
    if window is not None and model.context_length is not None and window > model.context_length:
        raise InputError(
            f"window is {window:,}, but {model.pinned_model.name} reads {model.context_length:,} tokens; lower it"
        )
    return window or min(model.context_length or _MAX_DEFAULT_WINDOW, _MAX_DEFAULT_WINDOW)


def compute_likelihoods(
    model: CausalModel,
    texts: Sequence[str],
    prompts: Sequence[ConditioningPrompt],
    batch_size: int | None,
    window: int,
    stride: int,
) -> list[Likelihood]:
    """Each token is predicted once. Past the first window, it sees at least `window - stride` tokens before it."""
    _require_causal(model)
    windows: list[_Window] = []
    predicted_texts = []
    contexts = _encode_prompts(model, prompts)
    # A text that follows a prompt gets no start token.
    bare_tokens, full_tokens = (
        iter(
            _encode_texts(
                model,
                [text for text, context in zip(texts, contexts, strict=True) if bool(context) == has_context],
                not has_context,
            )
        )
        for has_context in (True, False)
    )
    for text_index, (text, context) in enumerate(zip(texts, contexts, strict=True)):
        text_tokens, first_token_length = next(bare_tokens if context else full_tokens)
        tokens = context + text_tokens if text else []
        # With nothing before it, the first token is not predicted, so its characters must not count as compressed.
        predicted_texts.append(text if context else text[first_token_length:])
        windows += _iterate_windows(text_index, tokens, max(1, len(context)), window, stride)
    window_logprobs = _compute_window_logprobs(model, windows, batch_size)
    by_text: list[list[NDArray[np.float64]]] = [[np.zeros(0)] for _ in texts]
    for part, logprobs in zip(windows, window_logprobs, strict=True):
        by_text[part.text_index].append(logprobs)
    return [Likelihood(np.concatenate(parts), text) for parts, text in zip(by_text, predicted_texts, strict=True)]


def _encode_texts(model: CausalModel, texts: list[str], add_special_tokens: bool) -> list[tuple[list[int], int]]:
    """Return the tokens of each text, and the number of characters in its first token."""
    if not texts:
        return []
    encoding = model.tokenizer(texts, add_special_tokens=add_special_tokens, return_attention_mask=False, verbose=False)
    first_spans = (
        encoding.token_to_chars(row, 0) if tokens else None for row, tokens in enumerate(encoding["input_ids"])
    )
    return [(tokens, span.end if span else 0) for tokens, span in zip(encoding["input_ids"], first_spans, strict=True)]


def _encode_prompts(model: CausalModel, prompts: Sequence[ConditioningPrompt]) -> list[list[int]]:
    encode_text = cache(lambda text: list(model.tokenizer.encode(text, verbose=False)))
    return [
        [] if not prompt else encode_text(prompt) if isinstance(prompt, str) else model.encode_messages(prompt)
        for prompt in prompts
    ]


def _iterate_windows(text_index: int, tokens: list[int], start: int, window: int, stride: int) -> Iterator[_Window]:
    while start < len(tokens):
        end = min(len(tokens), max(window, start + stride))
        yield _Window(text_index, tokens[max(0, end - window) : end], end - start)
        start = end


def _compute_window_logprobs(
    model: CausalModel, windows: list[_Window], batch_size: int | None
) -> list[NDArray[np.float64]]:
    import torch

    logprobs = [np.zeros(0)] * len(windows)
    lengths = [len(window.tokens) for window in windows]
    loss_tokens = _CPU_LOSS_TOKENS if model.device == "cpu" else _ACCELERATOR_LOSS_TOKENS

    def compute_batch(rows: list[int]) -> None:
        # Padding goes on the right, where a causal model never looks, so no mask or position shifts.
        ids = pad_encodings([{"input_ids": windows[row].tokens} for row in rows], 0, model.device)["input_ids"]
        logits = model.network(ids[:, :-1], attention_mask=torch.ones_like(ids[:, 1:]), use_cache=False).logits
        parts = zip(logits.flatten(0, 1).split(loss_tokens), ids[:, 1:].reshape(-1, 1).split(loss_tokens), strict=True)
        target_logprobs = torch.cat(
            [part.log_softmax(-1, dtype=torch.float32).gather(1, targets) for part, targets in parts]
        )
        for row, values in zip(rows, target_logprobs.view(len(rows), -1).cpu().double().numpy(), strict=True):
            logprobs[row] = values[lengths[row] - 1 - windows[row].target_count : lengths[row] - 1]
            require_finite(logprobs[row], model.pinned_model)

    max_logit_count = _MAX_CUDA_LOGIT_COUNT if model.device.startswith("cuda") else _MAX_LOGIT_COUNT
    max_tokens = max_logit_count // model.network.config.get_text_config().vocab_size
    batches = batch_by_length(lengths, model.device, padding=48, max_tokens=max_tokens, max_rows=batch_size)
    run_batches(batches, compute_batch, model.device, "Perplexity")
    return logprobs


def _require_causal(model: CausalModel) -> None:
    """transformers will load BERT as a causal model, which then sees the token that it is asked to predict."""
    import torch

    with configure_inference(model.device):
        ids = torch.tensor([[1, 2], [1, 3]], device=model.device)
        first_logits, second_logits = model.network(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits[
            :, 0
        ]
    if not torch.allclose(first_logits, second_logits, atol=1e-4, rtol=1e-4, equal_nan=True):
        raise InputError(
            f"{model.pinned_model.name} looks ahead in the text, so it has no perplexity; use a causal model"
        )
