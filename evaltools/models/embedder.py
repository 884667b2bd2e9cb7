"""Embedding of texts as unit vectors, with a sentence-transformers model or a user's function."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.models.batching import batch_by_length, pad_encodings, require_finite, run_batches
from evaltools.models.encoder import Chunk, suppress_load_report, tokenize_in_chunks, tokenize_texts
from evaltools.models.loading import PinnedModel, choose_device, move_to_device, pin_model, translate_load_errors
from evaltools.models.vector_cache import Vector, get_or_compute_vectors
from evaltools.progress import show_progress

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EmbedFunction = Callable[[list[str]], Any]
"""A user's model, which maps a list of texts to one vector each."""


@dataclass(frozen=True)
class Embedder:
    """Each distinct text is embedded once. A blank text is the zero vector, whose cosine with any vector is 0."""

    model: PinnedModel | EmbedFunction
    device: str | None = None
    version: str | None = None
    """The disk cache key of a function's vectors. Without it they stay in memory, as a function cannot be pinned."""
    prefix: str | None = None
    """Text that precedes every input, such as e5's `query: `. It replaces a model's own default prompt."""
    _vectors_by_text: dict[str, Vector] = field(default_factory=dict, repr=False, compare=False)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        nonblank_texts = [text for text in dict.fromkeys(texts) if text.strip()]
        vector_by_text = dict(zip(nonblank_texts, self._get_vectors(nonblank_texts), strict=True))
        dimensions = {len(vector) for vector in vector_by_text.values()} or {1}
        if len(dimensions) > 1:
            raise InputError(
                f"the embedding function gave vectors of {len(dimensions)} different lengths; give one length"
            )
        zero_vector = np.zeros(dimensions.pop(), np.float32)
        return np.array([vector_by_text.get(text, zero_vector) for text in texts], np.float32).reshape(
            len(texts), len(zero_vector)
        )

    def compute_cosines(self, first_texts: Sequence[str], second_texts: Sequence[str]) -> NDArray[np.float64]:
        first_vectors, second_vectors = np.split(self([*first_texts, *second_texts]), 2)
        return np.asarray(np.einsum("ij,ij->i", first_vectors, second_vectors, dtype=np.float64).clip(-1, 1))

    def _get_vectors(self, texts: list[str]) -> list[Vector]:
        model = self.model
        if isinstance(model, PinnedModel):
            return get_or_compute_vectors(
                ["embedding", 1, model.cache_key, *([] if self.prefix is None else [self.prefix])],
                texts,
                lambda uncached_texts: _encode_texts(model, self.device, uncached_texts, self.prefix),
            )
        texts = [(self.prefix or "") + text for text in texts]
        if self.version is not None:
            return get_or_compute_vectors(
                ["embedding", "function", self.version],
                texts,
                lambda uncached_texts: _call_embed_function(model, uncached_texts),
            )
        if uncached_texts := [text for text in texts if text not in self._vectors_by_text]:
            self._vectors_by_text.update(zip(uncached_texts, _call_embed_function(model, uncached_texts), strict=True))
        return [self._vectors_by_text[text] for text in texts]


def pin_embedder(model: str | os.PathLike[str], revision: str | None = None, dtype: str = "float32") -> PinnedModel:
    """As in sentence-transformers, a name with no organization, such as `all-MiniLM-L6-v2`, is one of its models."""
    is_unqualified = isinstance(model, str) and "/" not in model and not Path(model).expanduser().is_dir()
    return pin_model(f"sentence-transformers/{model}" if is_unqualified else model, revision, dtype)


def normalize_vectors(vectors: NDArray[Any]) -> NDArray[np.float32]:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


def _call_embed_function(function: EmbedFunction, texts: list[str]) -> NDArray[np.float32]:
    raw_result = function(list(texts))
    try:
        vectors = np.asarray(raw_result, np.float64)
    except (TypeError, ValueError):
        vectors = np.empty(0)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
        raise InputError(
            f"the embedding function gave {str(raw_result)[:60]} for a list of {len(texts):,} texts; "
            "return one vector of finite numbers for each text, all of one length"
        )
    return normalize_vectors(vectors)


@lru_cache(maxsize=2)
@show_progress("Loading the model")
def _load_embedding_model(pinned: PinnedModel, device: str) -> Any:
    if find_spec("sentence_transformers") is None:
        raise InputError(f'{pinned.name} needs sentence-transformers; run pip install "evaltools[models]"')
    from sentence_transformers import SentenceTransformer

    from evaltools.models.encoder_optimizations import optimize_encoder

    with suppress_load_report(pinned), translate_load_errors(pinned.name):
        network = SentenceTransformer(
            pinned.name,
            **pinned.hub_kwargs,
            device="cpu",
            trust_remote_code=False,
            model_kwargs={"dtype": pinned.dtype},
        )
    return optimize_encoder(move_to_device(network, pinned, device), device)


def _encode_texts(pinned: PinnedModel, device: str | None, texts: list[str], prefix: str | None) -> NDArray[np.float32]:
    """Embed `texts`. One that exceeds the model's window is the mean of its chunks, weighted by token count."""
    device = choose_device(device)
    network = _load_embedding_model(pinned, device)
    prompt = (network.prompts.get(network.default_prompt_name) or "") if prefix is None else prefix
    chunks = tokenize_in_chunks(network.tokenizer, texts, network.max_seq_length, prompt)
    token_counts = [len(chunk.encoding["input_ids"]) for chunk in chunks]
    build_features = _choose_preprocessor(network, prompt, chunks[int(np.argmax(token_counts))].text, device)
    order: list[int] = []
    batch_vectors = []

    def embed_batch(rows: list[int]) -> None:
        embeddings = network(build_features([chunks[row] for row in rows]))["sentence_embedding"]
        batch_vectors.append(embeddings[:, : network.truncate_dim].float().cpu().numpy())
        order.extend(rows)

    run_batches(batch_by_length(token_counts, device), embed_batch, device, "Embedding")
    vectors = np.concatenate(batch_vectors)[np.argsort(order)]
    require_finite(vectors, pinned)
    if len(chunks) > len(texts):
        weighted = normalize_vectors(vectors) * np.array(token_counts, np.float32)[:, None]
        vectors = np.add.reduceat(weighted, np.searchsorted([chunk.text_index for chunk in chunks], range(len(texts))))
    return normalize_vectors(vectors)


def _choose_preprocessor(network: Any, prompt: str, longest_text: str, device: str) -> Callable[[list[Chunk]], Any]:
    """Return a function from chunks to the network's input.

    On a GPU, tokenizing takes longer than the model. The chunks' encodings are therefore reused, unless a probe shows
    that the model preprocesses text in its own way, as with a chat template.
    """
    from sentence_transformers.util import batch_to_device
    from torch import is_tensor

    def preprocess_texts(texts: list[str]) -> dict[str, Any]:
        return dict(batch_to_device(network.preprocess(texts, prompt=prompt or None), network.device))

    tokenizer, probe_texts = network.tokenizer, [longest_text, " Probe\n"]
    expected = preprocess_texts(probe_texts)
    constants = {name: value for name, value in expected.items() if not is_tensor(value)}
    pad_batch = partial(
        pad_encodings, pad_token_id=tokenizer.pad_token_id or 0, device=device, padding_side=tokenizer.padding_side
    )
    tensors = pad_batch(tokenize_texts(tokenizer, [prompt + text for text in probe_texts]))
    if tensors.keys() == expected.keys() - constants.keys() and all(
        tensors[name].equal(expected[name]) for name in tensors
    ):
        return lambda chunks: constants | pad_batch([chunk.encoding for chunk in chunks])
    return lambda chunks: preprocess_texts([chunk.text for chunk in chunks])
