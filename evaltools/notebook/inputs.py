"""Resolving the bundled notebooks' parameters to runs and directories."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import cast

import polars as pl

from evaltools import example
from evaltools.errors import InputError
from evaltools.files import StrPath, write_file_atomically
from evaltools.project_config import project
from evaltools.runs import Run, open_run, store
from evaltools.scoring.sampling_weights import MANIFEST_KEY
from evaltools.scoring.scored import Scored
from evaltools.scoring.sources import RunSource, is_stored_source, resolve_scored
from evaltools.tables import Source
from evaltools.tables.schema import ANSWERED_STATUSES


def load_scores(source: Source | RunSource, cases: Source | None = None, scorers: Sequence[str] = ()) -> Scored:
    """Load the saved scores of a run, or score a table of outputs in memory with the project's settings.

    Parameters
    ----------
    source : path, table, Run or Scored
        A run, or a table of outputs. A run is rescored, without saving, only if `cases` or `scorers` is given.
    cases : path or table, optional
        The cases. By default, `source` contains them.
    scorers : sequence of str, optional
        Scorer names, or `module:function`. By default, those of eval.toml.

    Returns
    -------
    Scored

    Raises
    ------
    InputError
        If `source` is a table without expectations, and `cases` is not given.

    Examples
    --------
    >>> cases, outputs = [{"id": "a", "reference": "4"}], [{"id": "a", "output": "It is 4."}]
    >>> et.notebook.load_scores(outputs, cases, ["numeric"]).report["micro"]["passed"]
    1
    """
    is_path = isinstance(source, str | Path)
    is_missing = is_path and not Path(cast(StrPath, source)).expanduser().exists()
    if cases is None and not scorers and (is_missing or is_stored_source(source)):
        return resolve_scored(source)
    current_project = project()
    selected_scorers = [current_project.scorer(name) for name in scorers] or None
    if cases is not None:
        return current_project.score(cases, source, selected_scorers)
    scored = current_project.score(source, None, selected_scorers)
    if scored.scores.is_empty():
        raise InputError(
            f"{source if is_path else 'the table'} has outputs but no expectations; set cases to the table of cases"
        )
    return scored


def select_run_directory(system: str, resume: bool = False, parent_directory: StrPath = "runs") -> Path:
    """Return the directory of a system's latest run if it is unfinished, or else a new timestamped one.

    A run is unfinished if an output is missing. A model's run is also unfinished if `limit` omitted cases, or if an
    output has failed in one call only, unless a sequential gate generated it.

    Parameters
    ----------
    system : str
        The system's name. Its directories are named ``SYSTEM-YYYYMMDD-HHMMSS``.
    resume : bool, default False
        Return the latest directory even if its run is finished.
    parent_directory : path, default "runs"
        The directory that contains the runs.

    Returns
    -------
    Path
        The directory, which is not created.
    """
    prefix = Path(parent_directory, f"{system}-").expanduser()
    name_pattern = re.compile(re.escape(prefix.name) + r"\d{8}-\d{6}")
    directories = [
        path for path in prefix.parent.glob("*") if name_pattern.fullmatch(path.name) and store.is_run_directory(path)
    ]
    if directories and (resume or _is_unfinished(open_run(max(directories)))):
        return max(directories)
    return Path(f"{prefix}{datetime.now():%Y%m%d-%H%M%S}")


def _is_unfinished(run: Run) -> bool:
    if run.outputs.height < run.cases.height * (run.samples_per_case or 1):
        return True
    if run.manifest.get("provider") == "function":  # `generate` would reject its directory without `resume`
        return False
    failures = run.outputs.filter(~pl.col("status").is_in(ANSWERED_STATUSES)).to_dicts()
    if MANIFEST_KEY in run.manifest:  # a sequential gate omits cases on purpose, and its decision is final
        return False
    return bool(run.manifest.get("limited")) or not all(row.get("failed_before") for row in failures)


def copy_example_judgments(to: StrPath) -> Path:
    """Copy the example's judge replies and labels into a directory, unless it already contains a judge's replies.

    Parameters
    ----------
    to : path
        The directory. No file in it is overwritten, so labels that were added to it persist.

    Returns
    -------
    Path
        The directory.
    """
    directory = Path(to).expanduser()
    if not store.is_run_directory(directory):
        paths = (example.HOME / "data" / "judging" / "judged").iterdir()
        directory.mkdir(parents=True, exist_ok=True)
        # The manifest is last, so that an interrupted copy is completed by the next call.
        for path in sorted(paths, key=lambda path: path.name == store.MANIFEST_FILENAME):
            if not (directory / path.name).exists():
                write_file_atomically(directory / path.name, path.read_bytes())
    return directory
