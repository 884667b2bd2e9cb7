"""The example project that ships with evaltools: a support bot, its cases, recorded runs and the notebooks."""

import tempfile
from pathlib import Path

from evaltools.analysis.history import History
from evaltools.analysis.history import history as read_history
from evaltools.config import CONFIG_FILENAME
from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.files import StrPath, write_file_atomically
from evaltools.gating.baselines import promote
from evaltools.project_config import Project
from evaltools.project_config import project as read_project
from evaltools.scoring.scored import Scored

__all__ = ["HOME", "history", "project", "scored"]

_PACKAGE_DIRECTORY = Path(__file__).parent
HOME = _PACKAGE_DIRECTORY / "bundled" if (_PACKAGE_DIRECTORY / "bundled").is_dir() else _PACKAGE_DIRECTORY.parent
"""Where eval.toml, data/ and notebooks/ are: inside the package once installed, beside it in a checkout."""


def project() -> Project:
    """Load the example's eval.toml.

    Returns
    -------
    Project
        The example project.
    """
    return read_project(HOME)


def scored(name: str = "candidate") -> Scored:
    """Score one of the example's recorded runs in memory. No model is needed.

    Parameters
    ----------
    name : {"candidate", "baseline"}, default "candidate"
        The recorded run.

    Returns
    -------
    Scored
        Its scores under the example's scorers.

    Examples
    --------
    >>> et.example.scored("baseline").report["micro"]["passed"]
    166
    """
    recorded = HOME / "data" / "recorded"
    if name not in ("baseline", "candidate"):
        raise make_unknown_name_error("recorded run", name, ["baseline", "candidate"])
    example = project()
    return example.score(example.cases, recorded / name)


def history() -> History:
    """Build a history of the two recorded runs, then the second rescored with a stricter suite.

    Returns
    -------
    History
        Three runs, the first promoted, with a change of scorer version before the last.
    """
    example = project()
    baseline_outputs, candidate_outputs = (scored(name).outputs for name in ("baseline", "candidate"))
    with tempfile.TemporaryDirectory() as directory:
        # Saved from their tables, the runs are created in this order, whenever they were recorded.
        for name, outputs, scorers in [
            ("1-baseline", baseline_outputs, ["defaults"]),
            ("2-candidate", candidate_outputs, ["defaults"]),
            ("3-stricter-checks", candidate_outputs, ["defaults", "answer_match"]),
        ]:
            example.score(example.cases, outputs, scorers=scorers).save(Path(directory, name))
        baselines_directory = Path(directory, "baselines")
        promote(Path(directory, "1-baseline"), "First release of the support bot", folder=baselines_directory)
        return read_history(directory, baselines_directory)


def copy_example_project(directory: StrPath = ".") -> list[Path]:
    """Copy the example project into `directory`, and list the new files. Nothing is overwritten."""
    root = Path(directory).expanduser()
    bundled_paths = [
        path.relative_to(HOME) for part in ("data", "notebooks") for path in (HOME / part).rglob("*") if path.is_file()
    ]
    relative_paths = [
        Path(CONFIG_FILENAME),
        *(
            name
            for name in bundled_paths
            if not {"__pycache__", ".ipynb_checkpoints", "runs", ".lock"} & set(name.parts)
        ),
    ]
    files = {root / name: (HOME / name).read_bytes() for name in sorted(relative_paths)}
    if conflicts := [
        path for path, data in files.items() if path.exists() and (path.is_dir() or path.read_bytes() != data)
    ]:
        raise InputError(
            f"{format_truncated_list(conflicts, 3)} would be overwritten; run `evaltools init` in an empty directory"
        )
    new_paths = [path for path in files if not path.exists()]
    for path in new_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, files[path])
    return new_paths
