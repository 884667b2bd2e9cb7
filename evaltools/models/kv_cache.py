"""The state of a batch that is being decoded: its key-value cache, its mask and its forward pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer

from evaltools.models.batching import pad_encodings
from evaltools.models.prefix_tree import run_prefix_tree

GROWTH_TOKENS = 128
"""The positions that a full cache gains. Most completions end long before `max_tokens`."""


class _PreallocatedLayer(DynamicLayer):
    """A cache layer that is written in place. `DynamicLayer` copies its tensors at every token."""

    def __init__(self, template: Any, row_count: int, length: int, spare_length: int) -> None:
        super().__init__()
        self.lazy_initialization(template.keys, template.values)
        self._buffers = [
            tensor.new_zeros(row_count, tensor.shape[1], length + spare_length, tensor.shape[3])
            for tensor in (template.keys, template.values)
        ]
        self._resize_view(row_count, length)

    def _resize_view(self, row_count: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        if length > self._buffers[0].shape[2]:
            self._buffers = [pad(buffer[:row_count], (0, 0, 0, GROWTH_TOKENS)) for buffer in self._buffers]
        keys, values = (buffer[:row_count, :, :length] for buffer in self._buffers)
        self.keys, self.values = keys, values
        return keys, values

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        keys, values = self._resize_view(len(key_states), self.get_seq_length() + 1)
        keys[:, :, -1:], values[:, :, -1:] = key_states, value_states
        return keys, values

    def move_rows(self, sources: torch.Tensor, targets: torch.Tensor, row_count: int) -> None:
        for buffer in self._buffers:
            buffer[targets] = buffer[sources]
        self._resize_view(row_count, self.get_seq_length())


class DecodingBatch:
    """Left-padded prompts that have been read into a cache. `logits` follow the last token of each row."""

    def __init__(
        self, model: Any, prompts: Sequence[Sequence[int]], max_new_tokens: int, shares_prefixes: bool
    ) -> None:
        inputs = pad_encodings([{"input_ids": prompt} for prompt in prompts], 0, model.device, "left")
        self._model, self._mask, self._is_preallocated = model, inputs["attention_mask"], shares_prefixes
        self._cache: Any = DynamicCache(config=None if shares_prefixes else model.config)
        if shares_prefixes:
            self.logits = self._read_prefix_tree(prompts, min(max_new_tokens, GROWTH_TOKENS))
        else:
            self.logits = self._run_model(inputs["input_ids"])

    def select_rows(self, indices: torch.Tensor) -> None:
        """Keep the rows at `indices`. This is fastest if most of them keep their index."""
        self._mask = self._mask[indices]
        if self._is_preallocated:
            (targets,) = (indices != torch.arange(len(indices), device=indices.device)).nonzero(as_tuple=True)
            for layer in self._cache.layers:
                layer.move_rows(indices[targets], targets, len(indices))
        else:
            self._cache.reorder_cache(indices)

    def append_tokens(self, tokens: torch.Tensor) -> None:
        self._mask = pad(self._mask, (0, 1), value=1)
        self.logits = self._run_model(tokens[:, None])

    def _run_model(self, tokens: torch.Tensor) -> torch.Tensor:
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        inputs = {"input_ids": tokens, "attention_mask": self._mask, "position_ids": positions}
        logits: torch.Tensor = self._model(**inputs, cache=self._cache, use_cache=True, logits_to_keep=1).logits[:, -1]
        return logits

    def _read_prefix_tree(self, prompts: Sequence[Sequence[int]], spare_length: int) -> torch.Tensor:
        """Copy each prompt's path in the tree to its row of the cache. Padding is a masked copy of the first node."""
        logits, (row_count, width) = [], self._mask.shape
        for chunk in run_prefix_tree(self._model, prompts):
            self._cache.layers[:] = self._cache.layers or [
                _PreallocatedLayer(layer, row_count, width, spare_length) for layer in chunk.cache.layers
            ]
            padded_paths = np.stack([np.pad(path, (width - len(path), 0)) for path in chunk.paths])
            nodes = torch.from_numpy(padded_paths).to(self._model.device)
            for layer, source in zip(self._cache.layers, chunk.cache.layers, strict=True):
                layer.keys[chunk.rows] = source.keys[0][:, nodes].transpose(0, 1)
                layer.values[chunk.rows] = source.values[0][:, nodes].transpose(0, 1)
            logits.append(chunk.outputs)
        return torch.cat(logits)
