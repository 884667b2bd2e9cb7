"""Writing scores to a run directory as versions v1, v2 and so on."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.files import StrPath, stage_directory, write_file_atomically
from evaltools.runs import Run, open_run, store
from evaltools.runs.manifest import create_manifest
from evaltools.runs.parquet import read_parquet, serialize_parquet
from evaltools.scoring.executor import sort_score_table
from evaltools.scoring.score_table import ScoreTable
from evaltools.tables import hash_table
from evaltools.tables.output_paths import check_output_directory
from evaltools.tables.records import iter_jsonl_blocks

SCORING_FILENAME = "scoring.json"
SCORES_FILENAME = "scores.parquet"
REPORT_FILENAME = "report.json"
FAILURES_FILENAME = "failures.jsonl"


def save_scores(scored: ScoreTable, report: dict[str, Any], directory: StrPath | None) -> Path:
    """Lock `directory`, by default that of `scored.run`, and call `write_run_version`."""
    if directory is not None:
        run_directory = Path(directory).expanduser().absolute()
    elif scored.run and scored.run.directory != Path():
        run_directory = scored.run.directory
    else:
        raise InputError("these scores are in no run directory yet; name the folder to save them in")
    check_output_directory(run_directory)
    with store.lock_directory(run_directory, timeout=60, lock_filename=".save.lock"):
        return write_run_version(scored, report, run_directory)


def write_run_version(scored: ScoreTable, report: dict[str, Any], run_directory: Path) -> Path:
    """Add a version to `run_directory`, which the caller has locked, and return the version's directory."""
    if scored.is_subset:
        raise InputError("these scores are the subset of a run that a comparison used; save the original run")
    scores, serialized_cases = _build_stored_scores(scored), serialize_parquet(scored.cases)
    files: dict[str, Any] = {
        REPORT_FILENAME: store.serialize_json(report),
        FAILURES_FILENAME: iter_jsonl_blocks(scored.failures),
        SCORES_FILENAME: serialize_parquet(scores),
        store.CASES_FILENAME: serialized_cases,
    }
    run = _open_matching_run(run_directory, scored) or _create_run(run_directory, scored, serialized_cases)
    files[SCORING_FILENAME] = store.serialize_json(_build_scoring_metadata(scored, run))
    versions = store.list_versions(run_directory)
    if versions and _has_same_scores(versions[-1], json.loads(files[SCORING_FILENAME]), scores):
        return versions[-1]
    version_directory = run_directory / f"v{int(versions[-1].name[1:]) + 1 if versions else 1}"
    with stage_directory(version_directory) as staging_directory:
        for filename, content in files.items():
            write_file_atomically(staging_directory / filename, content)
    return version_directory


def _build_stored_scores(scored: ScoreTable) -> pl.DataFrame:
    rows = sort_score_table(scored.table)
    return scored.aligned.results.select("id", "sample")[rows["row"]].hstack(rows.drop("row"))


def _open_matching_run(run_directory: Path, scored: ScoreTable) -> Run | None:
    """Return the run in `run_directory`, if any. It must contain the outputs that were scored."""
    if not store.is_run_directory(run_directory):
        return None
    has_outputs = (run_directory / store.RAW_OUTPUTS_FILENAME).exists()
    if not has_outputs and store.read_json(run_directory / store.MANIFEST_FILENAME)["source"] != "generate":
        return None
    stored_run, scored_run = open_run(run_directory), scored.run
    if (
        scored_run
        and (scored_run.byte_count or scored_run.directory == run_directory)
        and stored_run.jsonl_content.get_prefix(scored_run.byte_count).sha256 == scored_run.jsonl_content.sha256
    ):
        return replace(scored_run, directory=run_directory)
    if hash_table(stored_run.get_current_outputs(scored.cases)) != hash_table(scored.outputs):
        raise InputError(
            f"{run_directory} already holds other outputs, or outputs for other inputs, and a run is never "
            "overwritten; save to a new directory"
        )
    return stored_run


def _create_run(run_directory: Path, scored: ScoreTable, serialized_cases: bytes) -> Run:
    if scored.run:
        run = replace(scored.run, jsonl_content=scored.run.jsonl_content.redact_errors())
        serialized_cases = serialize_parquet(run.cases)
    else:
        manifest = create_manifest("table", scored.dataset_version)
        run = replace(Run.from_tables(scored.cases, scored.outputs), manifest=manifest)
    store.initialize_run_directory(run_directory, run.manifest, serialized_cases)
    run.jsonl_content.write_file(run_directory / store.RAW_OUTPUTS_FILENAME)
    return run


def _build_scoring_metadata(scored: ScoreTable, run: Run) -> dict[str, Any]:
    return {
        "format": store.FORMAT,
        "dataset_version": scored.dataset_version,
        "asked_version": run.manifest.get("dataset_version"),
        "raw_outputs": {"bytes": run.byte_count, "sha256": run.jsonl_content.sha256},
        "scorers": [asdict(spec) for spec in sorted(scored.specs, key=lambda spec: spec.name)],
        "settings": asdict(scored.settings),
        "reader_versions": asdict(scored.reader_versions),
    }


def _has_same_scores(version_directory: Path, metadata: dict[str, Any], scores: pl.DataFrame) -> bool:
    """Return whether the stored version has this `metadata` and these `scores`, whether recomputed or copied."""

    def normalize(values: dict[str, Any]) -> dict[str, Any]:
        specs = [spec | {"rederived": True} for spec in values.get("scorers", [])]
        return values | {"scorers": specs, "reader_versions": None}

    stored_metadata = store.read_json(version_directory / SCORING_FILENAME)
    if normalize(stored_metadata) != normalize(metadata):
        return False
    return read_parquet(version_directory / SCORES_FILENAME).equals(scores)
