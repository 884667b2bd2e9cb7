"""The manifest fields common to all runs: dataset version, package versions, git commit and time."""

import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

from evaltools.runs.store import FORMAT


def get_utc_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def create_manifest(source: str, dataset_version: str, packages: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a new manifest. `source` is the origin of the outputs; `packages` adds to the recorded versions."""
    return {
        "format": FORMAT,
        "source": source,
        "created": get_utc_timestamp(),
        "dataset_version": dataset_version,
        "packages": {"python": platform.python_version(), **_get_package_versions(("evaltools", "polars", *packages))},
        "git": _get_git_state(),
    }


@cache
def _get_package_versions(packages: tuple[str, ...]) -> dict[str, str]:
    from importlib import metadata

    versions = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _get_git_state() -> dict[str, Any] | None:
    """Return the commit of the working directory's repository, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    commit = lines[0].split()[-1].decode()
    return None if commit == "(initial)" else {"commit": commit, "dirty": any(line[:1] != b"#" for line in lines)}


def flatten_manifest(manifest: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted names, such as `git.commit`."""
    flattened: dict[str, Any] = {}
    for key, value in manifest.items():
        flattened |= flatten_manifest(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flattened


def diff_manifests(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the values in `before` and `after` of each setting that differs, timestamps excepted."""
    before_values, after_values = flatten_manifest(before), flatten_manifest(after)
    names = sorted((before_values.keys() | after_values.keys()) - {"created", "updated"})
    return {
        name: (before_values.get(name), after_values.get(name))
        for name in names
        if before_values.get(name) != after_values.get(name)
    }
