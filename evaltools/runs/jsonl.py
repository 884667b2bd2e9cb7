"""Reading and appending to JSON Lines files whose last line a crash may have truncated."""

from __future__ import annotations

import hashlib
import io
import json
import mmap
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evaltools.errors import InputError
from evaltools.files import open_atomic_writer
from evaltools.progress import track_progress
from evaltools.runs.store import WriteAborted
from evaltools.tables import Row, dump_json
from evaltools.tables.error_text import ERROR_NAME_PATTERN, redact_result
from evaltools.tables.records import iter_jsonl_blocks
from evaltools.text.redaction import redact_text

MAX_IN_MEMORY_BYTES = 32 * 2**20
"""A file up to this size is held in memory, so that its directory may be moved or removed once it is open."""
IMPORTED_SCORES_COLUMN = "imported_scores"

_READ_BLOCK_BYTES = 2**23
_SYNC_INTERVAL_SECONDS = 1
_ERROR_FIELD_PATTERN = rf'{ERROR_NAME_PATTERN}[^"]*": ?[^n ]|"status": ?"(?:error|timeout)"|\\"reason\\":'

BlockSource = Callable[[], Iterator[bytes]]


def strip_partial_line(content: bytes) -> bytes:
    """Return `content` without a last line that a crash truncated."""
    return content[: _get_complete_size(content)]


def _get_complete_size(content: bytes | mmap.mmap) -> int:
    last_line_start = content.rfind(b"\n") + 1
    try:
        json.loads(content[last_line_start:])
    except ValueError:
        return last_line_start
    return len(content)


def _measure_complete_lines(path: Path) -> int:
    """Return the size of the file at `path`, excluding a truncated last line."""
    if not path.exists() or not path.stat().st_size:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return _get_complete_size(view)


class _Checksum(NamedTuple):
    byte_count: int
    sha256: str


@dataclass(frozen=True)
class JsonlContent:
    """The complete lines of raw_outputs.jsonl: in memory, in a file, or generated from a table."""

    iter_blocks: BlockSource
    """Yields the content in blocks that end at line boundaries."""

    @classmethod
    def from_bytes(cls, content: bytes) -> JsonlContent:
        return cls(partial(iter, [content]))

    @classmethod
    def from_table(cls, outputs: pl.DataFrame) -> JsonlContent:
        return cls(partial(iter_jsonl_blocks, outputs))

    @classmethod
    def from_file(cls, path: Path) -> JsonlContent:
        if not path.exists() or path.stat().st_size <= MAX_IN_MEMORY_BYTES:
            return cls.from_bytes(strip_partial_line(path.read_bytes()) if path.exists() else b"")
        return cls(partial(_iter_file_blocks, path)).get_prefix(_measure_complete_lines(path))

    def get_prefix(self, size: int) -> JsonlContent:
        """Return the first `size` bytes: the content at the time when the file had that size."""
        return JsonlContent(partial(_iter_prefix_blocks, self.iter_blocks, size))

    def redact_errors(self) -> JsonlContent:
        """Return the content with credentials redacted from error text. Other lines keep their bytes."""
        return JsonlContent(partial(_iter_redacted_blocks, self.iter_blocks))

    def write_file(self, path: Path) -> None:
        """Replace `path` with the content. Its checksum is computed in the same pass."""
        with open_atomic_writer(path) as file:
            vars(self)["_checksum"] = self._compute_checksum(file.write)

    @cached_property
    def _checksum(self) -> _Checksum:
        return self._compute_checksum()

    def _compute_checksum(self, consume_block: Callable[[bytes], object] = len) -> _Checksum:
        byte_count, digest = 0, hashlib.sha256()
        for block in self.iter_blocks():
            consume_block(block)
            byte_count += len(block)
            digest.update(block)
        return _Checksum(byte_count, digest.hexdigest())

    @property
    def byte_count(self) -> int:
        return self._checksum.byte_count

    @property
    def sha256(self) -> str:
        return self._checksum.sha256

    def iter_lines(self) -> Iterator[str]:
        for block in self.iter_blocks():
            yield from io.TextIOWrapper(io.BytesIO(block), "utf-8-sig", errors="replace", newline="\n")


def _iter_file_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(_READ_BLOCK_BYTES) + file.readline(), b"")
            yield from track_progress(blocks, path.stat().st_size // _READ_BLOCK_BYTES + 1, f"Reading {path.name}")
    except OSError as error:
        raise InputError(
            f"cannot read {path} any more ({error.strerror}); open the run again where it is now"
        ) from None


def _iter_prefix_blocks(iter_blocks: BlockSource, size: int) -> Iterator[bytes]:
    for block in iter_blocks():
        if size <= 0:
            return
        yield block[:size]
        size -= len(block)


def _iter_redacted_blocks(iter_blocks: BlockSource) -> Iterator[bytes]:
    for block in iter_blocks():
        # polars finds the few lines that need decoding many times faster than `re`.
        texts = pl.Series([block.decode(errors="replace")]).str.split("\n").explode()
        line_indices = texts.str.contains(_ERROR_FIELD_PATTERN).arg_true()
        lines = block.split(b"\n") if len(line_indices) else [block]
        for index in line_indices:
            lines[index] = _redact_line(lines[index])
        yield b"\n".join(lines)


def _redact_line(line: bytes) -> bytes:
    original_row = json.loads(line.decode("utf-8-sig", errors="replace"))
    row = redact_result(original_row)
    if isinstance(row.get(IMPORTED_SCORES_COLUMN), str):
        with suppress(ValueError, AttributeError, TypeError):  # a user's column of that name has another structure
            scores = json.loads(row[IMPORTED_SCORES_COLUMN])
            for score in scores.values():
                if "reason" in score and (reason := redact_text(score["reason"])) != score["reason"]:
                    score["reason"] = reason
                    row[IMPORTED_SCORES_COLUMN] = dump_json(scores, sort_keys=True)
    return line if row == original_row else dump_json(row).encode(errors="backslashreplace")


class _JsonlWriter:
    """Appends to an open file, after truncating it to the `size` bytes of its complete lines."""

    def __init__(self, file: io.FileIO, size: int) -> None:
        self._file, self._size = file, size
        if file.seek(0, os.SEEK_END) > size:
            file.truncate(size)
        file.seek(max(0, size - 1))
        if file.read(1) not in (b"", b"\n"):
            self._write(b"\n")

    def append_rows(self, rows: Iterable[Row]) -> None:
        # An unpaired surrogate is written as its JSON escape.
        self._write("".join([f"{dump_json(row)}\n" for row in rows]).encode(errors="backslashreplace"))

    def _write(self, data: bytes) -> None:
        try:
            written_count = 0
            while written_count < len(data):
                written_count += self._file.write(data[written_count:])
        except OSError as error:
            with suppress(OSError):  # if this fails, the next writer truncates the partial line
                self._file.truncate(self._size)
            raise WriteAborted(f"cannot write to {self._file.name}: {error.strerror}; free some disk space") from None
        self._size += len(data)


def append_jsonl(path: Path, rows: Iterable[Row]) -> None:
    """Append `rows` to `path` and sync it to disk, removing a truncated last line first. The caller holds the lock."""
    with path.open("a+b", buffering=0) as file:
        _JsonlWriter(file, _measure_complete_lines(path)).append_rows(rows)
        os.fsync(file.fileno())


@contextmanager
def open_jsonl_appender(path: Path) -> Iterator[Callable[[Row], None]]:
    """Yield a function that appends one row to `path`, like `append_jsonl` but with the syncing in the background.

    Each line reaches the operating system before the call returns, so killing the process loses none, and the disk
    within a second.
    """
    with path.open("a+b", buffering=0) as file:
        writer = _JsonlWriter(file, _measure_complete_lines(path))
        is_closing = threading.Event()

        def sync_periodically() -> None:
            with suppress(OSError):
                while not is_closing.wait(_SYNC_INTERVAL_SECONDS):
                    os.fsync(file.fileno())
                os.fsync(file.fileno())

        sync_thread = threading.Thread(target=sync_periodically, daemon=True)
        sync_thread.start()
        try:
            yield lambda row: writer.append_rows([row])
        finally:
            is_closing.set()
            sync_thread.join()
