"""The errors that aborted a run, and are not attempts yet. A later call that reproduces them records them."""

from pathlib import Path

from evaltools.files import write_file_atomically
from evaltools.runs import store

FILENAME = "withheld_errors.json"
ErrorsByKey = dict[tuple[str, int], str]
"""An error message for each case id and sample index."""


def read_withheld_errors(directory: Path) -> ErrorsByKey:
    if not (path := directory / FILENAME).exists():
        return {}
    return {(case_id, sample): error for case_id, sample, error in store.read_json(path)["errors"]}


def add_withheld_errors(directory: Path, errors_by_key: ErrorsByKey) -> None:
    if errors_by_key:
        errors = [[*key, error] for key, error in (read_withheld_errors(directory) | errors_by_key).items()]
        content = store.serialize_json({"format": store.FORMAT, "errors": errors})
        with store.translate_write_errors(directory):
            write_file_atomically(directory / FILENAME, content)


def delete_withheld_errors(directory: Path) -> None:
    (directory / FILENAME).unlink(missing_ok=True)
