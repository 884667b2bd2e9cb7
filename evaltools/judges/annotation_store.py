"""Human annotations, such as labels and votes, in one append-only file that survives a crash."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evaltools.errors import InputError
from evaltools.files import StrPath
from evaltools.runs import store
from evaltools.runs.jsonl import append_jsonl, strip_partial_line
from evaltools.tables import Row

_REQUIRED_KEYS = {"format", "task", "key", "value", "time"}


@dataclass(frozen=True)
class AnnotationStore:
    """A JSON Lines file of annotations, which several processes may append to concurrently.

    Each record has `format`, `task` (the type of annotation), `key` (the annotated item), `value`, `time` and any
    metadata. The last record of a key is current, and earlier ones are its history.

    Parameters
    ----------
    path : path
        The file, which is created on the first write.
    """

    path: StrPath

    @property
    def file_path(self) -> Path:
        return Path(self.path).expanduser()

    def add_annotation(self, task: str, key: str, value: Any, **metadata: Any) -> None:
        """Append one record and sync it to disk. A `value` of None retracts the annotation of `key`."""
        self.add_annotations(task, [{"key": key, "value": value, **metadata}])

    def add_annotations(self, task: str, records: Iterable[Row]) -> None:
        """Append `records`, each with a `key` and a `value`, and sync them to disk."""
        header = {"format": store.FORMAT, "task": task, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        with store.lock_directory(self.file_path.parent, timeout=30, lock_filename=f".{self.file_path.name}.lock"):
            self.read_history(task)  # raises for a file in another format, which must not be modified
            append_jsonl(self.file_path, [header | record for record in records])

    def read_history(self, task: str) -> list[Row]:
        """Return every record of `task`, oldest first. A last line that a crash truncated is skipped."""
        if self.file_path.is_dir():
            raise InputError(f"{self.file_path} is a directory; name a file for the annotations, such as labels.jsonl")
        content = self.file_path.read_bytes() if self.file_path.exists() else b""
        if content.rpartition(b"\n")[2].startswith(b"{"):
            content = strip_partial_line(content)
        lines = enumerate(content.decode("utf-8-sig", errors="replace").split("\n"), 1)
        records = (self._parse_record(line, line_number) for line_number, line in lines if line.strip())
        return [record for record in records if record["task"] == task]

    def read_latest(self, task: str) -> dict[str, Row]:
        """Return the current record of each key of `task`, omitting retracted ones."""
        latest = {record["key"]: record for record in self.read_history(task)}
        return {key: record for key, record in latest.items() if record["value"] is not None}

    def _parse_record(self, line: str, line_number: int) -> Row:
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict) or not record.keys() >= _REQUIRED_KEYS:
            raise InputError(
                f"{self.file_path} line {line_number} is not an annotation record; repair it, or name another file"
            )
        if record["format"] != store.FORMAT:
            raise InputError(f"{self.file_path} line {line_number} has format {record['format']}; upgrade evaltools")
        return record
