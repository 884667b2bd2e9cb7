"""The files of a run directory: their names, format version, locking and initialization."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard

from evaltools.errors import InputError, RunAborted
from evaltools.files import StrPath, read_text, write_file_atomically

FORMAT = 1
MANIFEST_FILENAME = "manifest.json"
RAW_OUTPUTS_FILENAME = "raw_outputs.jsonl"
CASES_FILENAME = "cases.parquet"
CHECKSUMS_FILENAME = "SHA256SUMS"
# Git on Windows would otherwise rewrite the line endings that the checksums cover.
GIT_FILES = {".gitattributes": b"* -text\n", ".gitignore": b".*lock\n.*.partial\n"}


class WriteAborted(RunAborted):
    """Generation stopped because of an I/O error in the run directory."""


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteAborted(f"cannot write to {directory}: {error.strerror}; free some disk space") from None


def serialize_json(value: Any) -> bytes:
    """Return strict JSON, indented for readable diffs."""
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode(errors="replace")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON file that evaltools wrote, checking its format version."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} line {error.lineno} is damaged ({error.msg}); restore it from a copy") from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{path} was not written by evaltools; choose another directory")
    if document["format"] > FORMAT:
        raise InputError(
            f"{path} has format {document['format']} and this evaltools reads up to {FORMAT}; upgrade evaltools"
        )
    return document


@contextmanager
def lock_directory(directory: Path, timeout: float = 0, lock_filename: str = ".lock") -> Iterator[None]:
    """Hold the write lock of `directory`. The operating system releases it if the process is killed."""
    import filelock

    if (directory / CHECKSUMS_FILENAME).exists():
        raise InputError(f"{directory} is a frozen baseline and cannot change; save to another directory")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / lock_filename, thread_local=False).acquire(timeout=timeout)
    except filelock.Timeout:
        raise InputError(
            f"another process is writing to {directory}; wait for it, or choose another directory"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}; choose another directory") from None
    with lock:
        yield


def is_run_directory(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is the path of a directory that has a manifest."""
    return isinstance(source, str | os.PathLike) and (Path(source).expanduser() / MANIFEST_FILENAME).is_file()


def initialize_run_directory(directory: Path, manifest: dict[str, Any], cases: bytes) -> None:
    """Create a run in `directory`, which the caller has locked, or update its manifest and cases."""
    if not is_run_directory(directory) and (
        list_versions(directory) or (directory / RAW_OUTPUTS_FILENAME).exists() or (directory / CASES_FILENAME).exists()
    ):
        raise InputError(
            f"{directory} holds files that would be overwritten, and no {MANIFEST_FILENAME}; choose another directory"
        )
    write_file_atomically(directory / MANIFEST_FILENAME, serialize_json(manifest))
    write_file_atomically(directory / CASES_FILENAME, cases)
    for name, content in GIT_FILES.items():
        if not (directory / name).exists():
            write_file_atomically(directory / name, content)


def list_versions(directory: Path) -> list[Path]:
    """Return the directories of the run's scored versions, oldest first."""
    versions = [path for path in directory.glob("v*") if re.fullmatch(r"v\d+", path.name) and path.is_dir()]
    return sorted(versions, key=lambda path: int(path.name[1:]))
