"""The weights that `train_behavior` fits to a user's labels: a linear correction to the bundled classifier."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaltools.errors import InputError
from evaltools.files import read_text
from evaltools.scorers.behavior.features import HASH_BITS, Clauses
from evaltools.scorers.behavior.network import Floats, compute_linear_coefficients

FORMAT = 1
"""Incremented whenever the features change, which invalidates saved weights."""
VALUE_SCALE = 256
_MAX_BASE_LOGIT = 4
_RECORD_DTYPE = np.dtype([("hash", "<u4"), ("values", "<i2", (2, 2))])


def compress_logits(logits: Floats) -> Floats:
    """Bound the bundled classifier's `logits`, keeping their signs and order, so that labels can overrule them."""
    compressed: Floats = _MAX_BASE_LOGIT * logits / (np.abs(logits) + _MAX_BASE_LOGIT)
    return compressed


@dataclass(frozen=True, eq=False)
class CustomWeights:
    """Weights for the n-grams with these `hashes`."""

    hashes: NDArray[Any]
    values: NDArray[np.int16]
    """In units of 1 / `VALUE_SCALE`. The axes are: n-gram; opening or whole text; refuse or clarify."""

    @cached_property
    def _lookup_tables(self) -> tuple[NDArray[np.int32], Floats]:
        row_by_hash = np.zeros(1 << HASH_BITS, dtype=np.int32)
        row_by_hash[self.hashes] = np.arange(1, len(self.hashes) + 1)
        return row_by_hash, np.pad(self.values / VALUE_SCALE, ((1, 0), (0, 0), (0, 0)))

    def compute_clause_logits(self, clauses: Clauses) -> Floats:
        """Return each clause's contribution to its text's refuse and clarify logits, with shape (2, clauses)."""
        row_by_hash, values = self._lookup_tables
        token_sums = values.take(row_by_hash.take(clauses.features), axis=0).sum(axis=0)
        sums = np.add.reduceat(token_sums, clauses.first_tokens)
        logits: Floats = np.einsum("cpb,pc->bc", sums, compute_linear_coefficients(clauses))
        return logits

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON value that a weights file and a run's scorer settings contain."""
        records = np.empty(len(self.hashes), dtype=_RECORD_DTYPE)
        records["hash"], records["values"] = self.hashes, self.values
        return {"format": FORMAT, "ngrams": base64.b64encode(records.tobytes()).decode()}


def read_custom_weights(source: object, check_format: bool = True) -> CustomWeights:
    """Read the weights from a path, or from the result of `CustomWeights.to_dict`."""
    name, content = "weights", source
    try:
        if isinstance(source, str | os.PathLike):
            name, text = f"weights file {source}", read_text(Path(source).expanduser())
            content = json.loads(text)
        if isinstance(content, Mapping) and "ngrams" in content:
            if check_format and content.get("format") != FORMAT:
                raise InputError(
                    f"scorer behavior: {name} has format {content.get('format')}, and this version reads format "
                    f"{FORMAT}; run et.train_behavior on the labels again"
                )
            records = np.frombuffer(base64.b64decode(content["ngrams"], validate=True), dtype=_RECORD_DTYPE)
            if (records["hash"] < 1 << HASH_BITS).all():
                return CustomWeights(records["hash"], records["values"])
    except InputError:
        raise
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"scorer behavior: {name} is damaged or is not from et.train_behavior; pass the file that it saved"
    )
