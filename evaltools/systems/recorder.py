"""Storing the attempts of one call of `generate`, and showing its progress."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evaltools.runs import store
from evaltools.systems import run_directory
from evaltools.systems.attempts import Attempt, GenerationJob
from evaltools.systems.pending_batches import read_pending_batches
from evaltools.systems.progress import ProgressBar
from evaltools.tables import Row
from evaltools.tables.schema import ANSWERED_STATUSES


@dataclass
class RunRecorder:
    """Appends rows to the run in `directory` with `append_row`, and keeps its manifest current."""

    directory: Path
    manifest: Row
    input_columns: Sequence[str]
    input_hashes: Mapping[str, str]
    append_row: Callable[[Row], None]
    progress_bar: ProgressBar
    completed_count: int

    def get_key_columns(self, job: GenerationJob) -> Row:
        """Return the columns that tie an outputs row to `job`'s case and input."""
        case_id = job.case["id"]
        hash_columns = {"input_hash": self.input_hashes[case_id], "input_columns": self.input_columns}
        return {"id": case_id, "sample": job.sample} | hash_columns

    def store_attempt(self, attempt: Attempt) -> None:
        self.store_row(attempt.row | self.get_key_columns(attempt.job), attempt.parameter_overrides)
        self.completed_count += attempt.row["status"] in ANSWERED_STATUSES
        self.progress_bar.add_attempt(attempt)

    def store_row(self, row: Row, parameter_overrides: Row) -> None:
        # The manifest is first, so that no stored output was made under parameters that it lacks.
        self.manifest = run_directory.update_manifest(
            self.directory, self.manifest, row.get("model"), parameter_overrides
        )
        self.append_row({"id": row["id"], "sample": row["sample"], **row})

    def store_parameters(self, parameter_overrides: Row) -> None:
        self.manifest = run_directory.update_manifest(self.directory, self.manifest, None, parameter_overrides)

    def sync(self) -> None:
        """Wait until the appended rows are on disk."""
        with (
            store.translate_write_errors(self.directory),
            (self.directory / store.RAW_OUTPUTS_FILENAME).open("ab") as file,
        ):
            os.fsync(file.fileno())

    def format_resume_hint(self) -> str:
        summary = (
            f"{self.completed_count:,} of {self.progress_bar.total_count:,} outputs are stored in {self.directory}"
        )
        if batch_ids := [batch.batch_id for batch in read_pending_batches(self.directory) if batch.batch_id]:
            return f"{summary}; run it again to collect the results of the batch job {', '.join(batch_ids)}."
        option = " with resume=True (--resume)" if self.manifest["provider"] == "function" else ""
        return f"{summary}; run it again{option} to generate the rest."
