"""Reading many prompts with a causal model, each shared prefix once.

The prompts form a prefix tree. Its nodes are packed into one sequence without padding, in which each node has the
position of its depth and attends only to its ancestors.
"""

import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, DynamicLayer
from transformers.cache_utils import DynamicSlidingWindowLayer

CHUNK_TOKENS = {"cpu": 256, "accelerator": 4_096}
"""The nodes per forward pass. Attention over a packed sequence is quadratic in this, and fewer underuse the device."""
BATCH_TOKENS = {"cuda": 262_144, "other": 32_768}
"""The maximum number of positions in a batch, so that long prompts make smaller batches."""


class PrefixTreeChunk(NamedTuple):
    """The result of one forward pass, valid until the next one."""

    rows: slice
    """The prompts that end in this pass."""
    paths: list[NDArray[np.int64]]
    """For each of them, the index in `cache` of each token."""
    cache: Any
    outputs: torch.Tensor
    """For each of them, the logits at its last token, or the hidden state if the model has no language model head."""


def supports_explicit_positions(model: Any) -> bool:
    """Return whether `model` takes a cache and explicit positions, and treats a position alike at every length."""
    rope_parameters = str(getattr(model.config.get_text_config(), "rope_parameters", None))
    has_length_dependent_rope = "'longrope'" in rope_parameters or "'dynamic'" in rope_parameters
    parameters = inspect.signature(model.forward).parameters
    return "cache" in parameters and "position_ids" in parameters and not has_length_dependent_rope


def supports_prefix_tree(model: Any, max_length: int) -> bool:
    """Return whether, up to `max_length` tokens, `model`'s attention depends only on the mask and the positions."""
    config = model.config.get_text_config()
    if not (supports_explicit_positions(model) and model.is_backend_compatible()):
        return False
    is_causal = all(getattr(part, "is_causal", True) for part in (config, *model.get_decoder().modules()))
    # Llama 4 reads a token's position from its index in the cache.
    if not is_causal or hasattr(config, "attn_temperature_tuning") or getattr(config, "attention_chunk_size", None):
        return False
    # A recurrent state has no prefix to share. A sliding window that is never exceeded is full attention.
    return all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
        and max_length <= getattr(layer, "sliding_window", math.inf)
        for layer in DynamicCache(config=model.config).layers
    )


def batch_by_prefix(prompts: Sequence[Sequence[int]], lengths: Sequence[int], device: Any) -> Iterator[list[int]]:
    """Yield batches of indices, sorted so that prompts with a shared prefix are adjacent."""
    max_tokens = BATCH_TOKENS["cuda" if device.type == "cuda" else "other"]
    batch: list[int] = []
    width = 0
    for index in sorted(range(len(prompts)), key=lambda index: list(prompts[index])):
        if batch and max(width, lengths[index]) * (len(batch) + 1) > max_tokens:
            yield batch
            batch, width = [], 0
        batch.append(index)
        width = max(width, lengths[index])
    if batch:
        yield batch


def run_prefix_tree(model: Any, prompts: Sequence[Sequence[int]]) -> Iterator[PrefixTreeChunk]:
    """Read `prompts` in order. Each reuses the prefix that it shares with the previous one, so sort them first."""
    arrays = [np.array(prompt, np.int64) for prompt in prompts]
    shared_lengths = [0, *map(_count_shared_tokens, arrays, arrays[1:])]
    node_offsets = np.cumsum([0, *(len(array) - shared for array, shared in zip(arrays, shared_lengths, strict=True))])
    chunk_tokens = CHUNK_TOKENS["cpu" if model.device.type == "cpu" else "accelerator"]
    cache: Any = DynamicCache()
    start = 0
    while start < len(prompts):
        end = max(start + 1, int(np.searchsorted(node_offsets, node_offsets[start] + chunk_tokens, "right")) - 1)
        paths, outputs = _run_chunk(model, cache, arrays[start:end], shared_lengths[start:end])
        yield PrefixTreeChunk(slice(start, end), paths, cache, outputs)
        if (start := end) < len(prompts):
            kept_nodes = torch.from_numpy(paths[-1][: shared_lengths[start]]).to(model.device)
            for layer in cache.layers:
                layer.keys, layer.values = layer.keys[:, :, kept_nodes], layer.values[:, :, kept_nodes]


def _count_shared_tokens(previous: NDArray[np.int64], prompt: NDArray[np.int64]) -> int:
    """The last token is never shared, so that each prompt has a node that yields its output."""
    length = min(len(previous), len(prompt) - 1)
    return int(np.append(previous[:length] != prompt[:length], True).argmax())


def _run_chunk(
    model: Any, cache: Any, prompts: list[NDArray[np.int64]], shared_lengths: list[int]
) -> tuple[list[NDArray[np.int64]], torch.Tensor]:
    """Append the new nodes of `prompts` to `cache`, which holds the shared prefix of the first."""
    cached_count = node_count = shared_lengths[0]
    path, paths, new_nodes = np.arange(cached_count), [], []
    for row, (prompt, shared) in enumerate(zip(prompts, shared_lengths, strict=True)):
        depths = np.arange(shared, len(prompt))
        path = np.concatenate([path[:shared], node_count + depths - shared])
        paths.append(path)
        new_nodes.append(np.stack([prompt[shared:], depths, np.full_like(depths, row)]))
        node_count += len(depths)
    tokens, positions, owner_rows = torch.from_numpy(np.concatenate(new_nodes, axis=1)).to(model.device)
    # One prompt needs only the model's own causal mask, which takes less memory.
    mask = _build_ancestor_mask(paths, owner_rows, node_count, model.dtype) if len(prompts) > 1 else None
    last_nodes = torch.tensor([path[-1] - cached_count for path in paths], device=model.device)
    inputs = {"input_ids": tokens[None], "position_ids": positions[None], "attention_mask": mask}
    if model.get_output_embeddings() is None:
        return paths, model(**inputs, cache=cache, use_cache=True).last_hidden_state[0, last_nodes]
    logits = model(**inputs, cache=cache, use_cache=True, logits_to_keep=last_nodes).logits[0]
    # Some models ignore logits_to_keep.
    return paths, logits if len(logits) == len(last_nodes) else logits[last_nodes]


def _build_ancestor_mask(
    paths: list[NDArray[np.int64]], owner_rows: torch.Tensor, node_count: int, dtype: torch.dtype
) -> torch.Tensor:
    """Return the additive mask in which each new node sees the earlier nodes on the path of its row."""
    # A GPU's attention kernel copies the mask in every layer unless its rows are aligned.
    is_on_path = np.zeros((len(paths), math.ceil(node_count / 16) * 16), bool)
    for row, path in enumerate(paths):
        is_on_path[row, path] = True
    is_visible = torch.from_numpy(is_on_path).to(owner_rows.device)[owner_rows].tril(node_count - len(owner_rows))
    mask = torch.full_like(is_visible, torch.finfo(dtype).min, dtype=dtype).masked_fill_(is_visible, 0)
    return mask[None, None, :, :node_count]
