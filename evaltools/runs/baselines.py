"""Frozen baselines: numbered run directories with checksums, and the log of their promotions."""

import hashlib
import json
from pathlib import Path
from typing import Any

from evaltools.config import load_project_config
from evaltools.errors import InputError
from evaltools.files import StrPath, read_text, write_file_atomically
from evaltools.runs import store

PROMOTION_LOG_FILENAME = "log.jsonl"


def resolve_baselines_directory(directory: StrPath | None = None) -> Path:
    """Return `directory`, else the one that eval.toml names, else `baselines` beside it or in the working directory."""
    if directory is not None:
        return Path(directory).expanduser().absolute()
    root, table = load_project_config()
    return root / str(table.get("baselines", "baselines"))


def read_promotion_log(directory: StrPath | None = None) -> list[dict[str, Any]]:
    """Return every promotion, oldest first."""
    path = resolve_baselines_directory(directory) / PROMOTION_LOG_FILENAME
    entries = []
    for line_number, line in enumerate(read_text(path).split("\n") if path.exists() else [], 1):
        try:
            if line.strip():
                entries.append(entry := json.loads(line))
                int(entry["name"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} line {line_number} is not a promotion; restore the log from version control"
            ) from None
    return entries


def find_current_baseline(directory: StrPath | None = None) -> Path:
    """Return the directory of the baseline that was promoted last."""
    if not (log := read_promotion_log(directory)):
        raise InputError(
            f"there is no baseline in {resolve_baselines_directory(directory)}; name one, or freeze a run with "
            '`evaltools baseline promote RUN --reason "..."`'
        )
    return resolve_baselines_directory(directory) / str(log[-1]["name"])


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checksums(directory: Path) -> str:
    """Write the checksums of the files in `directory` as `sha256sum` does, and return the hash of that file."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
    listing = "".join(f"{compute_file_sha256(path)}  {path.relative_to(directory).as_posix()}\n" for path in paths)
    write_file_atomically(directory / store.CHECKSUMS_FILENAME, listing.encode())
    return compute_file_sha256(directory / store.CHECKSUMS_FILENAME)


def find_checksum_mismatches(directory: Path) -> list[str]:
    """Detect tampering: describe each difference between a promoted baseline and its checksums."""
    is_baseline = (directory / store.CHECKSUMS_FILENAME).exists() or (directory / "cases.jsonl").exists()
    logged_hashes = (
        {entry["name"]: entry.get("seal") for entry in read_promotion_log(directory.parent)} if is_baseline else {}
    )
    if not (directory / store.CHECKSUMS_FILENAME).exists():
        return [f"{store.CHECKSUMS_FILENAME} is missing"] if directory.name in logged_hashes else []
    if directory.name in logged_hashes and logged_hashes[directory.name] != compute_file_sha256(
        directory / store.CHECKSUMS_FILENAME
    ):
        return [f"{store.CHECKSUMS_FILENAME} is not the one in {PROMOTION_LOG_FILENAME}"]
    expected_hashes = {line[66:]: line[:64] for line in read_text(directory / store.CHECKSUMS_FILENAME).splitlines()}
    mismatches = [
        f"{path.name} was added"
        for path in store.list_versions(directory)
        if f"{path.name}/report.json" not in expected_hashes
    ]
    for name, expected_hash in expected_hashes.items():
        if not (directory / name).is_file():
            mismatches.append(f"{name} is missing")
        elif compute_file_sha256(directory / name) != expected_hash:
            mismatches.append(f"{name} has been edited")
    return mismatches
