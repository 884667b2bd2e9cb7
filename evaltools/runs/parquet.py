"""Reading and writing the Parquet files of a run directory."""

import hashlib
import io
import weakref
from pathlib import Path

import polars as pl

from evaltools.errors import InputError
from evaltools.tables.raw import mark_accepted

_FRAMES_BY_HASH: weakref.WeakValueDictionary[bytes, pl.DataFrame] = weakref.WeakValueDictionary()


def serialize_parquet(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd", compression_level=1, statistics=False)
    return buffer.getvalue()


def read_parquet(path: Path) -> pl.DataFrame:
    """Read a stored frame. Identical files share memory, since two runs of one suite store its cases four times."""
    try:
        with path.open("rb") as file:
            file_hash = hashlib.file_digest(file, "sha256").digest()
        if (cached_frame := _FRAMES_BY_HASH.get(file_hash)) is None:
            cached_frame = _FRAMES_BY_HASH[file_hash] = pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} is missing or damaged ({error}); restore it from a copy") from None
    frame = cached_frame.clone()
    weakref.finalize(frame, lambda _: None, cached_frame)  # keeps the cache entry alive as long as the clone
    return mark_accepted(frame)
