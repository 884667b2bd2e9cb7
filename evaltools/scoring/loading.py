"""Loading stored scores from a run directory."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evaltools.errors import InputError, format_truncated_list
from evaltools.files import StrPath
from evaltools.progress import show_progress
from evaltools.runs import Run, open_run, store
from evaltools.runs.baselines import find_checksum_mismatches
from evaltools.runs.parquet import read_parquet
from evaltools.scoring.executor import SCORE_TABLE_SCHEMA, redact_reasons
from evaltools.scoring.score_table import ReaderVersions, ScoringSettings
from evaltools.scoring.scored import Scored
from evaltools.scoring.spec import ScorerSpec
from evaltools.scoring.storage import SCORES_FILENAME, SCORING_FILENAME
from evaltools.scoring.think_tag_outputs import read_think_tag_outputs
from evaltools.tables.reasoning import separate_custom_reasoning


class LatestScores(NamedTuple):
    """A run's latest scores, and whether the run has not been generated for other cases since."""

    scored: Scored | None
    has_current_cases: bool


@show_progress("Loading")
def load(folder: StrPath | Run) -> Scored:
    """Load saved scores. No code that the directory names is imported or executed.

    Parameters
    ----------
    folder : str, path or Run
        A run directory, for its latest scores, or a version directory such as ``runs/candidate/v1``.

    Returns
    -------
    Scored

    Raises
    ------
    InputError
        If the run has no scores, was generated again after it was scored, or has been edited.

    Examples
    --------
    >>> version = et.score([{"must_contain": "Paris", "output": "Paris"}]).save("run")
    >>> et.load("run").report["micro"]["rate"]
    1.0
    """
    folder = folder.directory if isinstance(folder, Run) else folder
    directory = Path(folder).expanduser().absolute()
    if is_version_directory(directory):
        return _load_version(open_run(directory.parent), directory)
    run = open_run(folder)
    if not (versions := store.list_versions(directory)):
        raise InputError(
            f"{folder} has outputs but no scores yet; run `evaltools score {folder}`, or et.score(folder).save()"
        )
    latest = versions[-1]
    metadata = store.read_json(latest / SCORING_FILENAME)
    scored = _load_version(run, latest)
    has_new_outputs = run.byte_count > metadata["raw_outputs"]["bytes"]
    if has_new_outputs or metadata["asked_version"] != run.manifest.get("dataset_version"):
        raise InputError(
            f"{folder} has been generated again since {latest.name} was scored; run `evaltools score {folder}` "
            f"or et.score(folder).save(), or name {Path(folder) / latest.name} for the old scores"
        )
    return scored


def is_version_directory(directory: Path) -> bool:
    """Return whether `directory` is one version of a run, such as `runs/candidate/v1`."""
    return not store.is_run_directory(directory) and (directory / SCORING_FILENAME).is_file()


def load_latest_scores(run: Run) -> LatestScores:
    """Load the latest version of `run`, even if outputs were added after it."""
    if not (versions := store.list_versions(run.directory)):
        return LatestScores(None, False)
    metadata = store.read_json(versions[-1] / SCORING_FILENAME)
    scored_run = run if run.byte_count >= metadata["raw_outputs"]["bytes"] else open_run(run.directory)
    has_current_cases = metadata["asked_version"] == run.manifest.get("dataset_version")
    return LatestScores(_load_version(scored_run, versions[-1]), has_current_cases)


def _load_version(run: Run, version_directory: Path) -> Scored:
    if mismatches := find_checksum_mismatches(run.directory):
        raise InputError(
            f"the baseline {run.directory} has changed since it was promoted: {format_truncated_list(mismatches)}; "
            "restore it"
        )
    metadata_path = version_directory / SCORING_FILENAME
    metadata = store.read_json(metadata_path)
    try:
        byte_count, expected_sha256 = metadata["raw_outputs"]["bytes"], metadata["raw_outputs"]["sha256"]
        settings = ScoringSettings(**metadata["settings"])
        specs = tuple(ScorerSpec(**spec) for spec in metadata["scorers"])
        reader_versions = ReaderVersions(
            **{"cases": 1, "outputs": 1, "reasoning": 1} | metadata.get("reader_versions", {})
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{metadata_path} is damaged ({error}); restore it from a copy") from None
    if byte_count < run.byte_count or run.samples_per_case not in (None, settings.samples):
        manifest = run.manifest | {"samples": settings.samples}
        run = replace(run, jsonl_content=run.jsonl_content.get_prefix(byte_count), manifest=manifest)
    if run.jsonl_content.sha256 != expected_sha256:
        raise InputError(
            f"{run.directory / store.RAW_OUTPUTS_FILENAME} has been edited since {version_directory.name} was scored; "
            "restore it, or score the edited file as an outputs table into a new directory"
        )
    cases = read_parquet(version_directory / store.CASES_FILENAME)
    outputs = read_think_tag_outputs(run, cases) if reader_versions.reasoning == 1 else run.get_current_outputs(cases)
    outputs = separate_custom_reasoning(outputs, settings.reasoning_tags)
    scored = Scored(cases, outputs, SCORE_TABLE_SCHEMA.to_frame(), specs, settings, run, version_directory)
    table = _read_score_table(version_directory / SCORES_FILENAME, scored.aligned.results)
    table = redact_reasons(table, [spec.name for spec in specs if not spec.portable])
    return scored.replace_fields(table=table, reader_versions=reader_versions)


def _read_score_table(path: Path, results: pl.DataFrame) -> pl.DataFrame:
    """Read scores.parquet, replacing `id, sample` with the index of that row in `results`."""
    table, keys = read_parquet(path), pl.col("id", "sample")
    # The scores of one output are contiguous, so only the first is looked up: a full join would double the memory.
    is_first = table.select(pl.any_horizontal(keys.ne_missing(keys.shift()))).to_series()
    indexed_keys = results.select(keys).with_row_index("row")
    first_keys = table.select(keys).filter(is_first)
    row_indices = first_keys.join(indexed_keys, on=["id", "sample"], how="left", maintain_order="left")["row"]
    if row_indices.has_nulls():
        raise InputError(f"{path} holds scores of outputs that the run does not have; restore it")
    return table.with_columns(row=row_indices.gather(is_first.cum_sum() - 1)).select(SCORE_TABLE_SCHEMA.names())
