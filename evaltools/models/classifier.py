"""Sequence classification: entailment, and any other model that scores labels for a text or a text pair."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError, format_truncated_list
from evaltools.models.batching import Encoding, batch_by_length, pad_encodings, require_finite, run_batches
from evaltools.models.encoder import get_max_sequence_length, load_encoder, tokenize_in_chunks, tokenize_texts
from evaltools.models.loading import PinnedModel, choose_device, load_tokenizer
from evaltools.models.vector_cache import get_or_compute_vectors

DEFAULT_NLI_MODEL = "cross-encoder/nli-deberta-v3-small"
FloatArray = NDArray[np.float64]

_MAX_PADDING_TOKENS = 48
"""On a CPU, reading the weights for one more batch takes about as long as computing this many tokens."""


@dataclass(frozen=True)
class SequenceClassifier:
    """Results are cached on disk, and torch loads only on a cache miss."""

    pinned_model: PinnedModel
    device: str | None = None
    window: int | None = None
    """The maximum tokens per input. NLI models are trained on sentences, and miss facts in long passages."""

    @cached_property
    def labels(self) -> list[str]:
        """The names of the model's outputs, in lower case. A reward model has one."""
        from huggingface_hub import try_to_load_from_cache

        name = self.pinned_model.name
        # `pin_model` has fetched this file. Reading it through transformers would import torch.
        path = Path(name, "config.json")
        if not self.pinned_model.is_local:
            path = Path(str(try_to_load_from_cache(name, "config.json", revision=self.pinned_model.revision)))
        if not path.is_file():
            raise InputError(f"{name} has no config.json; give the directory that save_pretrained wrote")
        label_by_index = json.loads(path.read_text(encoding="utf-8")).get("id2label") or {
            "0": "label_0",
            "1": "label_1",
        }
        return [str(label_by_index[index]).lower() for index in sorted(label_by_index, key=int)]

    def predict_logits(
        self, texts: Sequence[str], second_texts: Sequence[str | None] | None = None
    ) -> list[FloatArray]:
        """Return for each text or pair an array of `parts of the second × windows of the first × labels`.

        An input that fits the model is 1 × 1 × labels. Nothing is truncated: a long first text is read in
        overlapping windows, and a second text longer than half the window in parts.
        """
        items = list(zip(texts, [None] * len(texts) if second_texts is None else second_texts, strict=True))
        key_prefix = ["classifying", 1, self.pinned_model.cache_key, self.window]
        shape = (-1, len(self.labels))
        return [
            vector[1:].astype(np.float64).reshape(int(vector[0]), *shape)
            for vector in get_or_compute_vectors(key_prefix, items, self._compute_logits)
        ]

    def predict_probabilities(
        self, texts: Sequence[str], second_texts: Sequence[str | None] | None = None
    ) -> list[FloatArray]:
        """Apply a softmax over the labels to `predict_logits`, or a sigmoid for a model with one output."""
        grids = self.predict_logits(texts, second_texts)
        for rows, logits in _stack_by_shape(grids):
            normalizer = (
                np.logaddexp(0, logits) if len(self.labels) == 1 else np.logaddexp.reduce(logits, -1, keepdims=True)
            )
            for row, probabilities in zip(rows, np.exp(logits - normalizer), strict=True):
                grids[row] = probabilities
        return grids

    def predict_entailment(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities that each premise entails its hypothesis, and that it contradicts it.

        A long premise is judged by its most supportive window, and a long hypothesis by its weakest part.
        If no window supports a part, its contradiction is the highest in any window.
        """
        entailment_index = next((index for index, label in enumerate(self.labels) if label.startswith("entail")), None)
        if entailment_index is None:
            raise InputError(
                f"{self.pinned_model.name} is not an entailment model, as its labels are "
                f"{format_truncated_list(self.labels)}; "
                f"choose one such as {DEFAULT_NLI_MODEL}"
            )
        contradiction_indices = [index for index, label in enumerate(self.labels) if label.startswith("contradict")]
        entailment, contradiction = np.zeros((2, len(premises)))
        for rows, grids in _stack_by_shape(self.predict_probabilities(premises, hypotheses)):
            support, refutation = grids[..., entailment_index], grids[..., contradiction_indices].sum(axis=-1)
            best_window_refutation = np.take_along_axis(refutation, support.argmax(axis=2, keepdims=True), 2)[..., 0]
            best_support = support.max(axis=2)
            entailment[rows] = best_support.min(axis=1)
            contradiction[rows] = np.where(best_support >= 0.5, best_window_refutation, refutation.max(axis=2)).max(
                axis=1
            )
        return entailment, contradiction

    def _compute_logits(self, items: list[tuple[str, str | None]]) -> list[FloatArray]:
        device = choose_device(self.device)
        network = load_encoder(self.pinned_model, "AutoModelForSequenceClassification", device)
        tokenizer = load_tokenizer(self.pinned_model)
        max_length = get_max_sequence_length(tokenizer, network.config)
        window = min(max_length, self.window or max_length)
        grids = [
            [[encoding]] if len(encoding["input_ids"]) <= window else _build_window_inputs(tokenizer, window, *item)
            for item, encoding in zip(items, _tokenize_items(tokenizer, items), strict=True)
        ]
        logits = _run_classifier(
            network, tokenizer, [entry for grid in grids for part in grid for entry in part], device
        )
        require_finite(logits, self.pinned_model)
        # Each item's vector is its number of parts, then its logits.
        starts = np.cumsum([0, *(len(grid) * len(grid[0]) * logits.shape[1] for grid in grids)])
        vectors = np.insert(logits.ravel(), starts[:-1], list(map(len, grids)))
        return [vectors[start:end] for start, end in pairwise((starts + np.arange(len(starts))).tolist())]


def _stack_by_shape(grids: Sequence[FloatArray]) -> list[tuple[list[int], FloatArray]]:
    """Return the indices and the stack of the grids of each shape. On a GPU, NumPy calls per row rival the model."""
    rows_by_shape: dict[tuple[int, ...], list[int]] = {}
    for row, grid in enumerate(grids):
        rows_by_shape.setdefault(grid.shape, []).append(row)
    return [(rows, np.array([grids[row] for row in rows])) for rows in rows_by_shape.values()]


def _run_classifier(network: Any, tokenizer: Any, inputs: list[Encoding], device: str) -> FloatArray:
    """Return the logits of each input."""
    from transformers.modeling_layers import GenericForSequenceClassification

    from evaltools.models.prefix_tree import batch_by_prefix, run_prefix_tree, supports_prefix_tree

    logits = np.zeros((len(inputs), network.config.num_labels))
    lengths = [len(encoding["input_ids"]) for encoding in inputs]
    pad_token_id = network.config.get_text_config().pad_token_id

    def classify_padded(rows: list[int]) -> None:
        batch = pad_encodings([inputs[row] for row in rows], pad_token_id or 0, device, tokenizer.padding_side)
        logits[rows] = network(**batch).logits.float().cpu().numpy()

    def classify_prefix_tree(rows: list[int]) -> None:
        for chunk in run_prefix_tree(network.base_model, [prompts[row] for row in rows]):
            logits[rows[chunk.rows]] = network.score(chunk.outputs).float().cpu().numpy()

    is_decoder = isinstance(network, GenericForSequenceClassification)
    if is_decoder and supports_prefix_tree(network.base_model, max(lengths)):
        # A decoder's head reads the last token that is not its padding token, which may also be its EOS token.
        prompts = [_strip_trailing_token(encoding["input_ids"], pad_token_id) for encoding in inputs]
        run_batches(batch_by_prefix(prompts, lengths, network.device), classify_prefix_tree, device, "Classifying")
    else:
        # A decoder with no padding token finds the end of its input only in a batch of one.
        max_rows = 1 if pad_token_id is None else None
        batches = batch_by_length(lengths, device, _MAX_PADDING_TOKENS, max_rows=max_rows)
        run_batches(batches, classify_padded, device, "Classifying")
    return logits


def _strip_trailing_token(tokens: Sequence[int], token_id: int | None) -> Sequence[int]:
    return tokens[: 1 + next((index for index in range(len(tokens))[::-1] if tokens[index] != token_id), 0)]


def _tokenize_items(tokenizer: Any, items: Sequence[tuple[str, str | None]]) -> list[Encoding]:
    """Tokenize a mix of single texts and pairs."""
    pairs = [(first, second) for first, second in items if second is not None]
    single_encodings = iter(tokenize_texts(tokenizer, [first for first, second in items if second is None]))
    pair_encodings = iter(tokenize_texts(tokenizer, [first for first, _ in pairs], [second for _, second in pairs]))
    return [next(single_encodings if second is None else pair_encodings) for _, second in items]


def _build_window_inputs(tokenizer: Any, window: int, first_text: str, second_text: str | None) -> list[list[Encoding]]:
    """Return the model's inputs for each part of `second_text` and each window of `first_text`."""

    def split_text(text: str, max_tokens: int) -> list[tuple[str, int]]:
        chunks = tokenize_in_chunks(tokenizer, [text], max_tokens)
        return [(chunk.text, len(chunk.encoding["input_ids"])) for chunk in chunks]

    parts: Sequence[tuple[str | None, int]] = (
        [(None, 0)] if second_text is None else split_text(second_text, window // 2)
    )
    capacity = window - max(size for _, size in parts)
    windows = _build_windows(split_text(first_text, capacity // 4), capacity)
    return [_tokenize_items(tokenizer, [(text, part) for text in windows]) for part, _ in parts]


def _build_windows(sized_chunks: list[tuple[str, int]], capacity: int) -> list[str]:
    """Join chunks into windows of at most `capacity` tokens, each starting with the previous window's last chunk."""
    windows: list[list[tuple[str, int]]] = [[]]
    for chunk, chunk_size in sized_chunks:
        if sum(size for _, size in windows[-1]) + chunk_size > capacity:
            windows.append(windows[-1][-1:])
        windows[-1].append((chunk, chunk_size))
    return ["".join(text for text, _ in window) for window in windows]
