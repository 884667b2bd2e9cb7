"""The baseline promotions of a history, each matched with the run that was promoted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.config import CONFIG_FILENAME, load_project_config
from evaltools.errors import InputError
from evaltools.runs import store
from evaltools.runs.baselines import (
    PROMOTION_LOG_FILENAME,
    compute_file_sha256,
    read_promotion_log,
    resolve_baselines_directory,
)

PROMOTIONS_SCHEMA = pl.Schema(
    {"baseline": pl.String, "run": pl.String, "when": pl.String, "reason": pl.String, "is_current": pl.Boolean}
)


def locate_baselines_directory(runs_directory: Path) -> Path:
    """Return `runs_directory` if it has a promotion log, else the baselines directory of its project."""
    runs_directory = runs_directory.absolute()
    if (runs_directory / PROMOTION_LOG_FILENAME).is_file() and any(runs_directory.glob("[0-9][0-9][0-9]")):
        return runs_directory
    for directory in (runs_directory, *runs_directory.parents):
        if (directory / CONFIG_FILENAME).is_file():
            return directory / str(load_project_config(directory)[1].get("baselines", "baselines"))
    sibling_directory = runs_directory.parent / "baselines"
    return sibling_directory if sibling_directory.is_dir() else resolve_baselines_directory()


def read_creation_time(run_directory: Path) -> str:
    """Return `created` from the manifest of `run_directory`, or an empty string if that cannot be read."""
    try:
        return str(store.read_json(run_directory / store.MANIFEST_FILENAME).get("created"))
    except InputError:
        return ""


def match_promotions(baselines_directory: Path, run_directories: Sequence[Path]) -> pl.DataFrame:
    """Return each promotion, oldest first. `run` is null if none of `run_directories` is the promoted run."""
    log = read_promotion_log(baselines_directory)
    creation_times = {path: read_creation_time(path) for path in run_directories} if log else {}
    rows = [
        (
            entry["name"],
            _find_promoted_run(entry, baselines_directory / str(entry["name"]), creation_times),
            entry.get("when"),
            entry.get("reason"),
            entry is log[-1],
        )
        for entry in log
    ]
    return pl.DataFrame(rows, schema=PROMOTIONS_SCHEMA, orient="row")


def _find_promoted_run(
    entry: Mapping[str, Any], baseline_directory: Path, creation_times: Mapping[Path, str]
) -> str | None:
    """Match by content, since a directory such as runs/candidate may have been renamed, or reused for another run."""
    if any(path.resolve() == baseline_directory.resolve() for path in creation_times):
        return baseline_directory.name
    logged_name = entry.get("shipped", {}).get("run")
    if logged_name is not None:
        created = read_creation_time(baseline_directory)
        names = [path.name for path, run_created in creation_times.items() if created and run_created == created]
        return logged_name if logged_name in names else next(iter(names), None)
    # Scores that were promoted from memory have their own manifest, so only the outputs identify the run.
    if not (baseline_outputs := baseline_directory / store.RAW_OUTPUTS_FILENAME).is_file():
        return None
    digest = compute_file_sha256(baseline_outputs)
    paths = [path for path in creation_times if compute_file_sha256(path / store.RAW_OUTPUTS_FILENAME) == digest]
    earlier_paths = [path for path in paths if creation_times[path] <= read_creation_time(baseline_directory)]
    return next((path.name for path in (*reversed(earlier_paths), *paths)), None)
