"""Faster equivalents of parts of transformers' encoders. Outputs are equal up to floating-point rounding."""

import math
from functools import partial
from typing import Any

import torch

FIRST_TOKEN_POOLING_TYPES = {"bert", "deberta-v2", "electra", "roberta", "xlm-roberta"}
"""The architectures whose classification head reads only the first token."""


def optimize_encoder(network: Any, device: str) -> Any:
    """Apply, once, each optimization that fits `network` or a model inside it. Return `network`."""
    if getattr(network, "is_optimized", False):
        return network
    for module in network.modules():
        class_name = type(module).__name__
        if type(module) is torch.nn.Linear and _can_use_onednn(module, device):
            module.forward = partial(_apply_onednn_linear, module.weight, module.bias)  # type: ignore[method-assign]
        elif class_name == "DebertaV2Encoder":
            _replace_deberta_attention(module)
        elif class_name.endswith("ForSequenceClassification") and module.config.model_type in FIRST_TOKEN_POOLING_TYPES:
            # The first layer is exempt, because DeBERTa may add a convolution over all tokens to its output.
            for layer in module.base_model.encoder.layer[1:][-1:]:
                layer.attention.output.register_forward_pre_hook(_select_first_token)
    network.is_optimized = True
    return network


def _can_use_onednn(layer: Any, device: str) -> bool:
    """MKL, torch's default, may not use AVX-512 on AMD processors. With only AVX2, it is faster than oneDNN."""
    has_avx512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(has_avx512 and device == "cpu" and layer.weight.dtype == torch.float32)


def _apply_onednn_linear(weight: Any, bias: Any, inputs: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _select_first_token(module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """After the last layer's attention, the other tokens cannot affect the logits."""
    return tuple(states[:, :1].contiguous() for states in inputs)


@torch.inference_mode()
def _replace_deberta_attention(encoder: Any) -> None:
    """transformers projects all 512 relative positions for every batch, and scores every token against all of them."""
    for layer in encoder.layer:
        attention = layer.attention.self
        if attention.relative_attention and attention.share_att_key and set(attention.pos_att_type) == {"c2p", "p2c"}:
            scale = 1 / math.sqrt(3 * attention.attention_head_size)
            position_keys, position_queries = (
                scale * projection(encoder.get_rel_embedding()).unflatten(-1, (attention.num_attention_heads, -1))
                for projection in (attention.key_proj, attention.query_proj)
            )
            attention.forward = partial(_apply_deberta_attention, attention, position_keys, position_queries, scale)


def _apply_deberta_attention(
    attention: Any,
    position_keys: torch.Tensor,
    position_queries: torch.Tensor,
    scale: float,
    hidden_states: torch.Tensor,
    attention_mask: torch.Tensor,
    *_: Any,
    relative_pos: torch.Tensor,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    """Disentangled attention over only the relative positions that occur at this sequence length."""
    row_count, length = hidden_states.shape[:2]
    queries, keys, values = (
        projection(hidden_states).unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for projection in (attention.query_proj, attention.key_proj, attention.value_proj)
    )
    center = len(position_keys) // 2
    # A multiple of 8 keeps the matrices aligned for a GPU's tensor cores.
    span = min(center, math.ceil(length / 8) * 8)
    indices = (relative_pos + span).clamp(0, 2 * span - 1).expand(row_count, queries.shape[1], length, length)

    def score_positions(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return torch.einsum("bhld,phd->bhlp", states, positions[center - span : center + span])

    bias = score_positions(queries, position_keys).gather(-1, indices)
    bias += score_positions(keys, position_queries).mT.gather(-2, indices)
    bias.masked_fill_(attention_mask.diagonal(dim1=-2, dim2=-1)[:, :, None] == 0, -math.inf)
    context = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=scale)
    return context.transpose(1, 2).flatten(2), None
