"""The probability that a causal language model starts its reply with each of a few labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.models.batching import require_finite
from evaltools.models.causal_lm import CausalModel
from evaltools.models.decoding import compute_next_token_logprobs


def compute_label_probabilities(
    model: CausalModel, prompts: Sequence[Sequence[int]], labels: Sequence[str]
) -> NDArray[np.float64]:
    """Return for each prompt the probability of each label, given that the reply starts with one of them.

    All of a label's tokens count, since `1` and `10`, or `SAFE` and `SAD`, may share the first. So do its usual
    spellings: a model that would write `Yes` has not answered `NO`.
    """
    separator = "" if model.tokenizer.chat_template else " "
    variants_by_label = [
        {
            tuple(model.tokenizer.encode(separator + spelling, add_special_tokens=False))
            for spelling in (label, label.capitalize() if len(label) > 1 else label)
        }
        for label in labels
    ]
    sequences = {tokens for variants in variants_by_label for tokens in variants}
    if len(sequences) < sum(map(len, variants_by_label)):
        raise InputError(f"{model.pinned_model.name} cannot tell the labels {list(labels)} apart; choose other labels")
    prefixes = sorted({tokens[:size] for tokens in sequences for size in range(len(tokens))})
    token_ids = sorted({token for tokens in sequences for token in tokens})
    extended_prompts = [[*prompt, *prefix] for prompt in prompts for prefix in prefixes]
    flat_logprobs = compute_next_token_logprobs(model.network, extended_prompts, token_ids).double().numpy()
    require_finite(flat_logprobs, model.pinned_model)
    steps = flat_logprobs.reshape(len(prompts), len(prefixes), len(token_ids))
    logprobs = {
        tokens: np.sum(
            [steps[:, prefixes.index(tokens[:index]), token_ids.index(token)] for index, token in enumerate(tokens)],
            axis=0,
        )
        for tokens in sequences
    }
    max_logprobs = np.max(list(logprobs.values()), axis=0)
    probabilities = {tokens: np.exp(values - max_logprobs) for tokens, values in logprobs.items()}
    # A reply that starts with `1` may continue as `10`, whose probability must not count twice.
    for tokens in sorted(sequences, key=len, reverse=True):
        probabilities[tokens] -= sum(
            probabilities[other] for other in sequences if other != tokens and other[: len(tokens)] == tokens
        )
    totals = np.stack([sum(probabilities[tokens] for tokens in variants) for variants in variants_by_label], axis=1)
    return np.asarray(totals / totals.sum(axis=1, keepdims=True))
