"""Reading UTF-8 text, and writing files and directories atomically."""

import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from evaltools.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, gzipped or not. An I/O or decoding error in the block raises InputError."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        with opener(path, "rt", encoding="utf-8", errors="replace") as file:
            line_number = next(number for number, line in enumerate(file, 1) if "\ufffd" in line)
        raise InputError(
            f'{path} line {line_number}: the file is not UTF-8; save it as UTF-8 (in Excel, "CSV UTF-8")'
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, gzipped or not."""
    with open_text(path) as file:
        return file.read()


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that is synced to disk and replaces `path` if the block raises no exception."""
    temporary_path = _make_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Replace `path` with `data`, so that a crash leaves either the old content or the new."""
    with open_atomic_writer(path) as file:
        file.writelines([data] if isinstance(data, bytes) else data)


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `directory`, which must not exist, if the block succeeds."""
    temporary_path = _make_temporary_path(directory)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        temporary_path.rename(directory)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _make_temporary_path(path: Path) -> Path:
    # The name is truncated so that the suffixes cannot exceed the file name length limit.
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
