"""BERTScore: each token of one text is matched to the most similar token of the other, in context."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.models.batching import batch_by_length, pad_encodings, require_finite, run_batches
from evaltools.models.encoder import get_max_sequence_length, load_encoder, tokenize_in_chunks
from evaltools.models.loading import PinnedModel, choose_device, load_config, load_tokenizer
from evaltools.models.vector_cache import get_or_compute_vectors

_CPU_PAIR_COUNT, _ACCELERATOR_PAIR_COUNT = 256, 2_048
"""The pairs that are encoded together. This bounds memory, since every token has a vector."""
_TRUNCATABLE_TYPES = {"bert", "deberta", "deberta-v2", "distilbert", "electra", "roberta", "xlm-roberta"}
"""The architectures with no normalization after the last layer, so that unused layers need not be loaded."""


class _TokenVectors(NamedTuple):
    """The tokens of several texts, concatenated."""

    vectors: Any
    """A float32 tensor of unit vectors, on the model's device."""
    is_content: Any
    """False for special tokens such as [SEP]."""
    offsets: NDArray[np.int64]
    """The index of each text's first token, followed by the token count."""

    def select_texts(self, text_indices: NDArray[np.int64]) -> tuple[Any, Any]:
        """Return the padded vectors and the content mask. Padding repeats a token, so it changes no best match."""
        import torch

        starts, ends = self.offsets[text_indices, None], self.offsets[text_indices + 1, None]
        indices = starts + np.arange(max(1, (ends - starts).max()))
        is_token, padded = (
            torch.from_numpy(array).to(self.vectors.device) for array in (indices < ends, np.minimum(indices, ends - 1))
        )
        return self.vectors[padded], self.is_content[padded] & is_token


def compute_bertscore(
    pinned: PinnedModel, layer: int, outputs: Sequence[str], references: Sequence[str]
) -> NDArray[np.float64]:
    """Return `precision, recall` for each pair, from the hidden states after `layer`."""

    def compute_scores(pairs: list[tuple[str, str]]) -> NDArray[np.float64]:
        device, scores = choose_device(), np.zeros((len(pairs), 2))
        network, tokenizer = _load_layers(pinned, layer, device), load_tokenizer(pinned)

        def score_pairs(rows: list[int]) -> None:
            texts = [text for row in rows for text in pairs[row]]
            index_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
            tokens = _encode_tokens(network, tokenizer, layer, list(index_by_text), device)
            scores[rows] = _match_tokens(
                tokens, np.array([index_by_text[text] for text in texts]).reshape(-1, 2), device
            )

        size, indices = _CPU_PAIR_COUNT if device == "cpu" else _ACCELERATOR_PAIR_COUNT, list(range(len(pairs)))
        run_batches([indices[start : start + size] for start in indices[::size]], score_pairs, device, "BERTScore")
        require_finite(scores, pinned)
        return scores

    pairs = [(output.strip(), reference.strip()) for output, reference in zip(outputs, references, strict=True)]
    return np.array(
        get_or_compute_vectors(["bertscore", 1, pinned.cache_key, layer], pairs, compute_scores), np.float64
    ).reshape(-1, 2)


def _load_layers(pinned: PinnedModel, layer: int, device: str) -> Any:
    config = load_config(pinned)
    if config.is_encoder_decoder or load_tokenizer(pinned).pad_token is None:
        raise InputError(f"bertscore needs an encoder such as BERT or RoBERTa, which {pinned.name} is not")
    if layer > (layer_count := config.num_hidden_layers):
        raise InputError(f"scorer bertscore: layer is {layer}, but {pinned.name} has {layer_count}; choose a lower one")
    overrides = {"num_hidden_layers": max(1, layer)} if config.model_type in _TRUNCATABLE_TYPES else {}
    return load_encoder(pinned, "AutoModel", device, **overrides)


def _encode_tokens(network: Any, tokenizer: Any, layer: int, texts: list[str], device: str) -> _TokenVectors:
    import torch

    chunks = tokenize_in_chunks(tokenizer, texts, get_max_sequence_length(tokenizer, network.config))
    lengths = [len(chunk.encoding["input_ids"]) for chunk in chunks]
    chunk_offsets = np.cumsum([0, *lengths])
    special_ids = [token_id for token_id in (tokenizer.cls_token_id, tokenizer.sep_token_id) if token_id is not None]
    token_ids = np.fromiter(chain.from_iterable(chunk.encoding["input_ids"] for chunk in chunks), np.int64)
    # The extra token is the padding of a text that has no tokens.
    is_content = torch.from_numpy(np.append(~np.isin(token_ids, special_ids), False)).to(device)
    vectors = torch.zeros(len(is_content), network.config.hidden_size, device=device)

    def encode_batch(rows: list[int]) -> None:
        batch = pad_encodings(
            [chunks[row].encoding for row in rows], tokenizer.pad_token_id, device, tokenizer.padding_side
        )
        states, mask = network(**batch, output_hidden_states=True).hidden_states[layer], batch["attention_mask"]
        indices = torch.from_numpy(chunk_offsets[rows, None]).to(device) + mask.cumsum(-1) - 1
        vectors[indices[mask == 1]] = torch.nn.functional.normalize(states[mask == 1].float(), dim=-1)

    run_batches(batch_by_length(lengths, device), encode_batch, device, "Encoding")
    first_chunks = np.searchsorted([chunk.text_index for chunk in chunks], range(len(texts) + 1))
    return _TokenVectors(vectors, is_content, chunk_offsets[first_chunks])


def _match_tokens(tokens: _TokenVectors, pairs: NDArray[np.int64], device: str) -> NDArray[np.float64]:
    """As in bert-score, a special token can be a token's best match, but is excluded from the mean."""
    import torch

    scores = np.zeros((len(pairs), 2))
    for rows in batch_by_length(np.diff(tokens.offsets)[pairs].max(axis=1).tolist(), device, padding=256):
        (outputs, output_mask), (references, reference_mask) = map(tokens.select_texts, pairs[rows].T)
        cosines = outputs @ references.mT
        precision = (cosines.amax(2) * output_mask).sum(1) / output_mask.sum(1)
        recall = (cosines.amax(1) * reference_mask).sum(1) / reference_mask.sum(1)
        has_content = output_mask.any(1) & reference_mask.any(1)
        scores[rows] = torch.stack([precision, recall]).where(has_content, 0).T.cpu().numpy()
    return scores
