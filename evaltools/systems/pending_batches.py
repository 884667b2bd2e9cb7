"""The batch jobs of a run directory whose results have not been stored yet. Each has a file."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evaltools.errors import InputError
from evaltools.files import write_file_atomically
from evaltools.runs import store
from evaltools.tables import Row

DIRECTORY_NAME = "pending_batches"


class OutputKey(NamedTuple):
    """Identifies an output within a run directory."""

    id: str
    sample: int
    input_hash: str

    @classmethod
    def from_row(cls, row: Row) -> OutputKey:
        return cls(row["id"], row["sample"], row["input_hash"])


@dataclass
class PendingBatch:
    """A batch job. Its file is written before the job is created, so a crash never leaves an unrecorded job."""

    path: Path
    created_at: float
    """Seconds since the epoch."""
    parameter_overrides: Row
    reserved_cost: float
    """The highest possible cost; 0 without prices."""
    rows: list[Row]
    """For each request, the columns of its outputs row that are known before the reply."""
    batch_id: str | None = None
    """The provider's id. None until the provider has confirmed the job."""

    @property
    def token(self) -> str:
        """A random name, which the provider returns with the job or its results."""
        return self.path.stem

    @property
    def custom_ids(self) -> list[str]:
        return [f"{self.token}-{index}" for index in range(len(self.rows))]

    @property
    def keys(self) -> list[OutputKey]:
        return list(map(OutputKey.from_row, self.rows))

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        with store.translate_write_errors(self.path.parent):
            self.path.parent.mkdir(exist_ok=True)
            write_file_atomically(self.path, store.serialize_json({"format": store.FORMAT} | fields))

    def delete(self) -> None:
        self.path.unlink()
        with suppress(OSError):  # other jobs are pending
            self.path.parent.rmdir()


def read_pending_batches(run_directory: Path) -> list[PendingBatch]:
    """Return the pending jobs of `run_directory`, oldest first."""
    batches = []
    for path in (run_directory / DIRECTORY_NAME).glob("*.json"):
        fields = {name: value for name, value in store.read_json(path).items() if name != "format"}
        try:
            batches.append(PendingBatch(path, **fields))
        except TypeError:
            raise InputError(f"{path} is not the record of a batch job; restore it, or move it away") from None
    return sorted(batches, key=lambda batch: batch.created_at)
