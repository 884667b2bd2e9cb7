"""Options that name an output path, and their validation before a command does any work."""

import argparse
import os
from pathlib import Path
from typing import Any, Literal

import evaltools as et

OutputKind = Literal["markdown", "junit", "table", "directory"]
STDOUT = "-"
_TEXT_KINDS = ("markdown", "junit")


def add_output_option(parser: argparse.ArgumentParser, flag: str, kind: OutputKind, **settings: Any) -> None:
    """Add an option whose value is written to. Every other argument of the command is treated as an input."""
    action = parser.add_argument(flag, **settings)
    parser.set_defaults(output_kinds=(parser.get_default("output_kinds") or {}) | {action.dest: kind})


def check_output_options(arguments: argparse.Namespace) -> None:
    """Raise InputError if an output option would replace an input, stored results or another output."""
    values = dict(vars(arguments))
    kinds: dict[str, OutputKind] = values.pop("output_kinds", {})
    paths = {
        name: path
        for name in kinds
        if (path := values.pop(name)) and (path != STDOUT or kinds[name] not in _TEXT_KINDS)
    }
    if not paths:
        return
    from evaltools.config import load_project_config
    from evaltools.tables import output_paths
    from evaltools.tables.write import check_table_suffix

    directories = [path for name, path in paths.items() if kinds[name] == "directory"]
    inputs = [
        *output_paths.find_named_files(values, Path()),
        *output_paths.find_named_files(values, load_project_config(arguments.config)[0]),  # module:function
        *output_paths.find_project_inputs(arguments.config),
    ]
    option_by_path: dict[str, str] = {}
    for name, path in paths.items():
        if (other := option_by_path.setdefault(os.path.realpath(Path(path).expanduser()), name)) != name:
            raise et.InputError(f"--{other} and --{name} both name {path}; give each its own path")
        if (kind := kinds[name]) == "directory":
            output_paths.check_output_directory(path)
            continue
        if kinds[name] in _TEXT_KINDS and Path(path).is_dir():
            raise et.InputError(f"{path} is a directory, not a file to write; put --{name} after the runs")
        output_paths.check_output_file(path, inputs, directories)
        if kinds[name] == "table":
            check_table_suffix(Path(path))
        output_paths.check_existing_content(path, kind)


def write_text_file(path: str, text: str, append: bool = False) -> None:
    """Write `text` as UTF-8. With `append`, a blank line separates it from the file's existing content."""
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    separator = "\n\n" if append and file.is_file() and file.stat().st_size else ""
    data = (separator + text).encode(errors="replace")
    with file.open("ab" if append else "wb") as stream:
        stream.write(data)
