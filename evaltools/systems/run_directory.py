"""Checking that a run directory belongs to a system, and maintaining its manifest."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from evaltools.errors import InputError
from evaltools.files import write_file_atomically
from evaltools.runs import Run, open_run, store
from evaltools.runs.jsonl import JsonlContent
from evaltools.runs.manifest import create_manifest
from evaltools.runs.parquet import serialize_parquet
from evaltools.systems.pending_batches import read_pending_batches
from evaltools.systems.protocol import System
from evaltools.tables import Row, dump_json, hash_table, sort_by_id
from evaltools.tables.schema import ANSWERED_STATUSES


def read_stored_prices(directory: Path) -> Any:
    """Return the prices in the manifest of `directory`, or None."""
    if not store.is_run_directory(directory):
        return None
    return store.read_json(directory / store.MANIFEST_FILENAME).get("prices")


def prepare_run_directory(
    directory: Path,
    cases: pl.DataFrame,
    selected_cases: pl.DataFrame,
    system: System,
    metadata: Row,
    *,
    resume: bool,
    is_limited: bool,
) -> Run:
    """Create or update the locked `directory` for outputs of `selected_cases`, a prefix of `cases`."""
    settings, metadata = json.loads(dump_json([system.settings, system.environment | metadata]))
    stored_run = _open_stored_run(directory)
    if stored_run is None:
        manifest = create_manifest("generate", hash_table(selected_cases), system.packages) | settings | metadata
        manifest["answered_by"] = []
        if selected_cases.height < cases.height:
            manifest["limited"] = True
    else:
        _require_same_system(stored_run, settings, resume)
        if is_limited:
            selected_cases = _merge_limited_cases(stored_run.cases, cases, selected_cases)
            metadata["samples"] = max(metadata["samples"], stored_run.samples_per_case or 1)
        manifest = stored_run.manifest | metadata | {"dataset_version": hash_table(selected_cases)}
        manifest.pop("limited", None)
        if selected_cases.height < cases.height:
            manifest["limited"] = True
        if get_negotiated_parameters(stored_run) is None and not read_pending_batches(directory):
            # Without outputs the parameters are negotiated anew.
            manifest = {name: value for name, value in manifest.items() if name not in ("api", "declined")} | settings
        if manifest == stored_run.manifest and sort_by_id(selected_cases).equals(stored_run.cases):
            return stored_run
    with store.translate_write_errors(directory):
        store.initialize_run_directory(directory, manifest, serialize_parquet(selected_cases))
    content = stored_run.jsonl_content if stored_run else JsonlContent.from_bytes(b"")
    return Run(directory, manifest, sort_by_id(selected_cases), content)


def _open_stored_run(directory: Path) -> Run | None:
    """Return the run in `directory`. One without attempts or batch jobs, as after a mistyped model name, is None."""
    if not store.is_run_directory(directory):
        return None
    if store.read_json(directory / store.MANIFEST_FILENAME).get("source") != "generate":
        raise InputError(f"{directory} contains outputs that were not generated here; use another directory")
    outputs_path = directory / store.RAW_OUTPUTS_FILENAME
    has_attempts = outputs_path.exists() and outputs_path.stat().st_size
    return open_run(directory) if has_attempts or read_pending_batches(directory) else None


def _require_same_system(stored_run: Run, settings: Row, resume: bool) -> None:
    stored = {"api": "chat"} | stored_run.manifest | stored_run.manifest.get("declined", {})
    settings = {"chat_template_kwargs": None} | settings  # a system omits this setting when it is not set
    if changed_names := [name for name in settings if stored.get(name) != settings[name] and name != "prompt_hash"]:
        names = ["provider"] if "provider" in changed_names else changed_names
        differences = "; ".join(f"{name} {_format_change(stored.get(name), settings[name])}" for name in names)
        raise InputError(
            f"{stored_run.directory} contains the outputs of another system: {differences}. "
            "Use a new directory, or restore the setting"
        )
    if settings["provider"] == "function" and not resume:
        raise InputError(
            f"{stored_run.directory} already contains outputs of {settings['function']}, which may have changed since. "
            "If it has not, pass resume=True (--resume) to reuse them; otherwise use a new directory"
        )


def _format_change(stored_value: Any, current_value: Any) -> str:
    """Show both values; if they are long, only an excerpt around the first difference."""
    texts = [dump_json(stored_value), dump_json(current_value)]
    if max(map(len, texts)) > 80:
        start = max(0, len(os.path.commonprefix(texts)) - 20)  # noqa: RUF071  # these are not paths
        texts = ["…" * bool(start) + text[start : start + 60] + "…" * (len(text) > start + 60) for text in texts]
    return "was {} and is now {}".format(*texts)


def _merge_limited_cases(stored_cases: pl.DataFrame, cases: pl.DataFrame, selected_cases: pl.DataFrame) -> pl.DataFrame:
    """Return the cases to store after a call with `limit`, which never removes a stored case."""
    if not stored_cases["id"].is_in(cases["id"].implode()).all():
        return stored_cases
    return cases.filter(pl.col("id").is_in(pl.concat([stored_cases["id"], selected_cases["id"]]).implode()))


def get_negotiated_parameters(run: Run) -> Row | None:
    """Return the overrides of rejected defaults under which the stored outputs were made, or None without outputs."""
    is_answered = pl.col("status").is_in(ANSWERED_STATUSES)
    if "refusal_detail" in run.attempts.columns:  # the provider may block a prompt before it checks the parameters
        is_answered &= pl.col("refusal_detail").is_null()
    if not run.attempts.select(is_answered.any()).item():
        return None
    return {name: run.manifest[name] for name in (*run.manifest.get("declined", ()), "api") if name in run.manifest}


def update_manifest(directory: Path, manifest: Row, responding_model: str | None, parameter_overrides: Row) -> Row:
    """Record a new `responding_model` or new `parameter_overrides`, and return the current manifest."""
    changes = {name: value for name, value in parameter_overrides.items() if manifest.get(name) != value}
    if declined := {name: manifest[name] for name in changes if name != "api"}:
        changes["declined"] = declined | manifest.get("declined", {})
    if responding_model and responding_model not in manifest["answered_by"]:
        changes["answered_by"] = [*manifest["answered_by"], responding_model]
    if not changes:
        return manifest
    with store.translate_write_errors(directory):
        write_file_atomically(directory / store.MANIFEST_FILENAME, store.serialize_json(manifest | changes))
    return manifest | changes
