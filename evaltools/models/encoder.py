"""Loading and tokenization for encoder models, over texts of any length."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from evaltools.models.batching import Encoding
from evaltools.models.loading import PinnedModel, load_model


class Chunk(NamedTuple):
    """A text, or a part of one, that fits the model."""

    text_index: int
    text: str
    encoding: Encoding


@contextmanager
def suppress_load_report(pinned: PinnedModel) -> Iterator[None]:
    """Load an encoder without a report on the head that it leaves unused."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def load_encoder(pinned: PinnedModel, head: str, device: str, **config_overrides: Any) -> Any:
    from evaltools.models.encoder_optimizations import optimize_encoder

    with suppress_load_report(pinned):
        return optimize_encoder(load_model(pinned, head, device, **config_overrides), device)


def get_max_sequence_length(tokenizer: Any, config: Any) -> int:
    """Return the model's maximum input length, including special tokens."""
    positions = getattr(config, "max_position_embeddings", None) or 512
    # RoBERTa keeps two of its positions for padding, which a tokenizer with no limit of its own does not report.
    return int(tokenizer.model_max_length if tokenizer.model_max_length <= positions else positions - 2)


def tokenize_texts(tokenizer: Any, texts: Sequence[str], second_texts: Sequence[str] | None = None) -> list[Encoding]:
    """Tokenize texts or text pairs in one call, which the tokenizer spreads over the CPUs."""
    if not texts:
        return []
    columns = tokenizer(list(texts), second_texts, verbose=False, return_attention_mask=False)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def tokenize_in_chunks(tokenizer: Any, texts: Sequence[str], max_tokens: int, prefix: str = "") -> list[Chunk]:
    """Return the chunks of all `texts` in order. Each is encoded after `prefix`, in at most `max_tokens` tokens."""
    encoding_by_text: dict[str, Encoding] = {}

    def count_tokens(chunks: list[str]) -> list[int]:
        encodings = tokenize_texts(tokenizer, [prefix + chunk for chunk in chunks])
        encoding_by_text.update(zip(chunks, encodings, strict=True))
        return [len(encoding["input_ids"]) for encoding in encodings]

    chunks = split_to_token_limit(texts, count_tokens, max_tokens)
    return [Chunk(index, text, encoding_by_text[text]) for index, text, _ in chunks]


def split_to_token_limit(
    texts: Sequence[str], count_text_tokens: Callable[[list[str]], list[int]], max_tokens: int
) -> list[tuple[int, str, int]]:
    """Return `text index, chunk, token count` triples, halving each text until its chunks fit `max_tokens`."""
    chunks: list[tuple[int, str, int]] = []
    for index, (text, token_count) in enumerate(zip(texts, count_text_tokens(list(texts)), strict=True)):
        if token_count <= max_tokens or len(text) < 2:
            chunks.append((index, text, token_count))
        else:
            chunks += [
                (index, chunk, tokens)
                for _, chunk, tokens in split_to_token_limit(_split_in_half(text), count_text_tokens, max_tokens)
            ]
    return chunks


def _split_in_half(text: str) -> tuple[str, str]:
    """Split near the middle: between sentences if possible, else between words."""
    middle, margin = len(text) // 2, max(1, len(text) // 4)
    for boundary_pattern in (r"[.!?](?=\s)|[\n。！？]", r"\S(?=\s)"):
        if boundaries := [
            match.end() for match in re.compile(boundary_pattern).finditer(text, margin, len(text) - margin)
        ]:
            middle = min(boundaries, key=lambda boundary: abs(boundary - len(text) // 2))
            break
    return text[:middle], text[middle:]
