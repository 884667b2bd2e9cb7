"""Decoding with `transformers.generate`, for architectures that the batched loop does not reproduce."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from transformers import GenerationConfig


def generate_tokens(
    model: Any,
    tokens: list[int],
    max_tokens: int,
    eos_token_ids: Collection[int],
    choose_token: Callable[[torch.Tensor], torch.Tensor],
    should_continue: Callable[[], bool],
) -> list[int]:
    """Return the new tokens of one prompt. `choose_token` maps the logits of a step to its token."""

    def force_chosen_token(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(logits).scatter(-1, choose_token(logits)[:, None], 1)

    def should_stop(input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([not should_continue()], device=input_ids.device)

    eos_list = [token for token in eos_token_ids if token is not None]
    config = GenerationConfig(max_new_tokens=max_tokens, eos_token_id=eos_list or None, pad_token_id=0, do_sample=False)
    input_ids = torch.tensor([tokens], device=model.device)
    # `generate` fills unset fields from the model's own config, which may have a repetition penalty.
    model_config, model.generation_config = model.generation_config, config
    try:
        output = model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            logits_processor=[force_chosen_token],
            stopping_criteria=[should_stop],
        )
    finally:
        model.generation_config = model_config
    return list(output[0, len(tokens) :].tolist())
