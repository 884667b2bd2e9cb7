"""Validation of user-supplied output paths, so that no write replaces an input or stored results."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from evaltools.config import CONFIG_FILENAME, load_project_config
from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.tables.loaders import load_file

_RUN_ENTRY = re.compile(
    r"manifest\.json|raw_outputs\.jsonl|cases\.parquet|labels\.jsonl|SHA256SUMS|v\d+|\.git(ignore|attributes)", re.I
)
_BASELINES_ENTRY = re.compile(r"log\.jsonl|\d+", re.I)
_ANNOTATION_PREFIX = re.compile(rb'\{"format": ?\d+, ?"task":')
_JUNIT_PREFIX = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<testsuites?\b")


def check_output_directory(path: StrPath) -> None:
    """Raise InputError if `path` is a file, a baseline, or a path that a run or the promotion log reserves."""
    if (directory := Path(path).expanduser()).is_file():
        raise InputError(f"cannot write to {path}: it is a file; choose a directory")
    _check_reserved_paths(directory)


def check_output_file(path: StrPath, inputs: Iterable[Path] = (), run_directories: Iterable[StrPath] = ()) -> None:
    """Raise InputError if writing `path` would modify one of `inputs`, a run, a baseline, labels or votes.

    `run_directories` are treated as runs although they may not exist yet.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        raise InputError(f"cannot write {path}: it is a directory; name a file")
    _check_reserved_paths(file, {_resolve_path(directory) for directory in run_directories})
    if not file.is_file():
        return
    for input_path in inputs:
        if file.samefile(input_path):
            raise InputError(f"cannot write {path}: it would overwrite the input {input_path}; choose another path")
    # A hard link does not identify its other names, any of which may be in a run directory.
    if file.stat().st_nlink > 1:
        raise InputError(f"cannot write {path}: it is a hard link, so another file would change; choose another path")
    if _ANNOTATION_PREFIX.match(_read_prefix(file)):
        raise InputError(f"cannot write {path}: it holds stored labels or votes; choose another path")


def is_result_table(columns: Collection[str]) -> bool:
    """Return whether `columns` are those of failures or flips, which can be derived again from a run."""
    return "id" in columns and ({"outcome", "scorers"} <= set(columns) or {"change", "capability"} <= set(columns))


def check_existing_content(path: StrPath, kind: Literal["table", "junit", "markdown"]) -> None:
    """Raise InputError if `path` is a non-empty file that is not recognizably an earlier output of this `kind`."""
    file = Path(path).expanduser()
    if not file.is_file() or not file.stat().st_size:
        return
    if kind == "table":
        is_same_kind, description = _is_result_file(file), "neither failures nor flips"
    elif kind == "junit":
        is_same_kind, description = bool(_JUNIT_PREFIX.match(_read_prefix(file))), "not JUnit XML"
    else:  # a CI step summary has no suffix
        is_same_kind, description = file.suffix.lower() in ("", ".md", ".markdown", ".txt"), "not Markdown"
    if not is_same_kind:
        raise InputError(
            f"cannot write {path}: it would modify a file that is {description}; "
            "choose another path, or delete the file first"
        )


def _is_result_file(file: Path) -> bool:
    try:
        return is_result_table(load_file(file, {"id"}).columns)
    except InputError:
        return False


def _read_prefix(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(256)


def find_project_inputs(config_path: StrPath | None = None, exclude: Collection[str] = ()) -> list[Path]:
    """Return eval.toml and the existing files that it names, except under the top-level keys in `exclude`."""
    root, table = load_project_config(config_path)
    values = [value for key, value in table.items() if key not in exclude]
    return list(find_named_files([CONFIG_FILENAME, *values], root))


def find_named_files(value: object, root: Path) -> Iterator[Path]:
    """Yield the existing files that the strings in `value` name: as a path, as `module:function`, or in quotes."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_named_files(item, root)
    elif isinstance(value, str):
        module_path = value.rpartition(":")[0].removesuffix(".py").replace(".", "/") + ".py"
        for name in (value, module_path, *re.findall(r"""["']([^"']+)["']""", value)):
            # Unlike Path.is_file, this accepts any string, such as a prompt that exceeds the path length limit.
            if os.path.isfile(file := root / os.path.expanduser(name)):  # noqa: PTH111, PTH113
                yield file


def _resolve_path(path: StrPath) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _is_run(directory: Path) -> bool:
    return (directory / "manifest.json").is_file() and (directory / "cases.parquet").is_file()


def _check_reserved_paths(path: Path, run_directories: Collection[Path] = ()) -> None:
    # A rename replaces a symlink itself, and an append modifies its target.
    for target in (_resolve_path(path), _resolve_path(path.parent) / path.name):
        for entry in (target, *target.parents):
            parent = entry.parent
            if _is_run(entry) and (entry / "SHA256SUMS").exists():
                problem = f"{entry} is a frozen baseline"
            elif _RUN_ENTRY.fullmatch(entry.name) and (parent in run_directories or _is_run(parent)):
                problem = f"{entry.name} belongs to the run {parent}"
            elif _BASELINES_ENTRY.fullmatch(entry.name) and _is_baselines_directory(parent):
                problem = f"{entry.name} belongs to the baselines in {parent}"
            else:
                continue
            raise InputError(f"cannot write to {path}: {problem}; choose another path")


def _is_baselines_directory(directory: Path) -> bool:
    return (directory / "log.jsonl").is_file() and any(directory.glob("[0-9]*/SHA256SUMS"))
