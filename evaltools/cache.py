"""The SQLite key-value store behind the on-disk caches of model outputs and sandbox outcomes."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaltools.errors import InputError

ColumnValues = tuple[Any, ...]


@dataclass(frozen=True)
class SqliteCache:
    """A write-once table in a file under `EVALTOOLS_CACHE`.

    Each read or write is one transaction, so SQLite's journal and locks make a crash or a second process safe.
    """

    filename: str
    table: str
    key_columns: tuple[str, ...]
    value_columns: tuple[str, ...]

    def read_values(self, keys: Iterable[ColumnValues]) -> dict[ColumnValues, ColumnValues]:
        """Return the stored value of each key, omitting keys that have none."""
        condition = " AND ".join(f"{column} = ?" for column in self.key_columns)
        query = f"SELECT {', '.join(self.value_columns)} FROM {self.table} WHERE {condition}"
        with self._open_transaction() as connection:
            return {key: value for key in keys if (value := connection.execute(query, key).fetchone())}

    def write_values(self, values: Mapping[ColumnValues, ColumnValues]) -> None:
        """Store the value of each key, unless the key already has one."""
        placeholders = ", ".join("?" for _ in self.key_columns + self.value_columns)
        with self._open_transaction() as connection:
            rows = (key + value for key, value in values.items())
            connection.executemany(f"INSERT OR IGNORE INTO {self.table} VALUES ({placeholders})", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        default_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "evaltools")
        path = Path(os.environ.get("EVALTOOLS_CACHE") or default_directory, self.filename).expanduser()
        schema = f"{', '.join(self.key_columns + self.value_columns)}, PRIMARY KEY ({', '.join(self.key_columns)})"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=120)) as connection, connection:
                connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} ({schema})")
                connection.execute("BEGIN")
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"cannot use the cache {path} ({error}); delete it, or set EVALTOOLS_CACHE to a writable directory"
            ) from None
