"""The on-disk cache of model outputs, such as embeddings."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evaltools.cache import SqliteCache
from evaltools.progress import track_progress

Vector = NDArray[np.float32]
Item = TypeVar("Item", bound=Hashable)

_WRITE_BATCH_SIZE = 2_048
"""The number of items computed between two writes, which is the maximum that a crash can lose."""
_CACHE = SqliteCache("models.sqlite", "vectors", key_columns=("key",), value_columns=("vector",))


def get_or_compute_vectors(
    key_prefix: Sequence[Any], items: Sequence[Item], compute: Callable[[list[Item]], Iterable[NDArray[Any]]]
) -> list[Vector]:
    """Return a flat vector for each item. `compute` receives only the distinct items that are not cached.

    `key_prefix` lists everything else that affects the result: the task, the model and its revision.
    """
    prefix = json.dumps(key_prefix)
    keys = {item: (hashlib.sha256((prefix + json.dumps(item)).encode()).digest(),) for item in dict.fromkeys(items)}
    values = _CACHE.read_values(keys.values())
    # Sorted by size, so that a batch contains many inputs of equal length.
    missing_items = sorted((item for item, key in keys.items() if key not in values), key=lambda item: len(str(item)))
    starts = range(0, len(missing_items), _WRITE_BATCH_SIZE)
    for start in track_progress(starts, len(starts), "Running the model"):
        batch = missing_items[start : start + _WRITE_BATCH_SIZE]
        new_values = {
            keys[item]: (np.asarray(vector, "<f4").tobytes(),)
            for item, vector in zip(batch, compute(batch), strict=True)
        }
        _CACHE.write_values(new_values)
        values |= new_values
    return [np.frombuffer(values[keys[item]][0], "<f4") for item in items]
