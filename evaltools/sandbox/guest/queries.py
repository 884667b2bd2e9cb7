"""Running a query and its reference on a read-only SQLite database."""

import re
import sqlite3
import time
from itertools import islice
from urllib.parse import quote

from .rows import Row, describe_row_mismatch, find_tie_boundaries
from .server import OutcomeTuple

_QUOTED = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""", re.S)
_ALLOWED_PRAGMAS = ("data_version", "page_size")
"""Full-text tables read these internally."""


class _QueryError(Exception):
    """A query returned no result."""

    def __init__(self, kind: str, detail: str) -> None:
        self.kind, self.detail = kind, detail


def run_job(
    database: str, is_script: bool, reference: str, query: str | None, timeout: float, max_rows: int, tolerance: float
) -> OutcomeTuple:
    """Compare the query's rows with the reference's. With no `query`, only check that the reference runs."""
    try:
        connection = _open_database(database, is_script)
        column_count, expected = _fetch_rows(connection, reference, timeout, max_rows)
    except (sqlite3.Error, OSError, ValueError) as error:
        return "broken", f"its database cannot be read: {error}", 0
    except _QueryError as error:
        return "broken", error.detail, 0
    if query is None:
        return "passed", "", 0
    try:
        actual_column_count, actual = _fetch_rows(connection, query, timeout, max_rows)
    except _QueryError as error:
        return error.kind, error.detail, 0
    if actual_column_count != column_count:
        return "failed", f"expected {column_count} column{'s' * (column_count != 1)}, found {actual_column_count}", 0
    if actual == expected:
        return "passed", "", 0
    mismatch = describe_row_mismatch(
        expected, actual, _find_tie_group_ends(connection, reference, column_count, len(expected), timeout), tolerance
    )
    return "failed" if mismatch else "passed", mismatch, 0


def _open_database(database: str, is_script: bool) -> sqlite3.Connection:
    # `immutable` takes no locks and makes no journal beside the file.
    uri = ":memory:" if is_script else f"file:{quote(database)}?mode=ro&immutable=1"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    if is_script:
        with open(database, encoding="utf-8-sig") as file:
            connection.executescript(file.read())
    connection.executescript("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY; SELECT count(*) FROM sqlite_master")
    connection.set_authorizer(_authorize_action)
    return connection


def _authorize_action(action: int, first_argument: str | None, second_argument: str | None, *_: str | None) -> int:
    denied = (
        action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH)
        or (action == sqlite3.SQLITE_PRAGMA and (first_argument not in _ALLOWED_PRAGMAS or second_argument is not None))
        or (action == sqlite3.SQLITE_FUNCTION and second_argument in ("load_extension", "fts3_tokenizer"))
    )
    return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK


def _fetch_rows(connection: sqlite3.Connection, query: str, timeout: float, max_rows: int) -> tuple[int, list[Row]]:
    """Return the column count and the rows."""
    try:
        connection.execute(f"EXPLAIN {query}").close()
    except (sqlite3.Error, ValueError) as error:
        raise _QueryError("error" if "authorized" in str(error) else "syntax", str(error)) from None
    deadline = time.process_time() + timeout
    connection.set_progress_handler(lambda: time.process_time() > deadline, 10_000)
    try:
        cursor = connection.execute(query)
        rows = list(islice(cursor, max_rows + 1))
    except sqlite3.Error as error:
        if time.process_time() > deadline:
            raise _QueryError("timeout", f"it did not finish in {timeout:g} s") from None
        raise _QueryError("error", str(error)) from None
    finally:
        connection.set_progress_handler(None, 0)
    if cursor.description is None:
        raise _QueryError("error", "it is not a query")
    if len(rows) > max_rows:
        raise _QueryError("output", f"it gives more than {max_rows:,} rows")
    return len(cursor.description), rows


def _find_tie_group_ends(
    connection: sqlite3.Connection, reference: str, column_count: int, row_count: int, timeout: float
) -> list[int]:
    """Return the end index of each group of rows whose order the reference leaves unspecified."""
    top_level_query = _mask_nested_text(reference)
    if not re.search(r"\border\s+by\b", top_level_query, re.I):
        return [row_count]
    singleton_ends = list(range(1, row_count + 1))
    end = re.search(r"\blimit\b|;|\Z", top_level_query, re.I)
    assert end
    if re.search(r"\boffset\b|,", top_level_query[end.start() :], re.I):  # it may start inside a tie
        return singleton_ends

    def fetch_with_tiebreak(direction: str) -> list[Row]:
        keys = "".join(f", {column + 1} COLLATE BINARY {direction}" for column in range(column_count))
        query = f"{reference[: end.start()]}\n{keys} {reference[end.start() :]}"
        _, rows = _fetch_rows(connection, query, timeout, row_count)
        return rows

    try:
        ascending, descending = fetch_with_tiebreak("ASC"), fetch_with_tiebreak("DESC")
    except _QueryError:
        return singleton_ends
    return (
        find_tie_boundaries(ascending, descending) if len(ascending) == len(descending) == row_count else singleton_ends
    )


def _mask_nested_text(query: str) -> str:
    """Replace the query's strings, comments and parenthesized parts with spaces."""
    depth, characters = 0, []
    for character in _QUOTED.sub(lambda match: " " * len(match[0]), query):
        depth += character == "("
        characters.append(" " if depth else character)
        depth -= character == ")"
    return "".join(characters)
