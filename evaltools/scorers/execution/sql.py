"""The `sql` scorer: execution accuracy on SQLite."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import polars as pl
from annotated_types import Interval

from evaltools import sandbox
from evaltools.config import load_project_config
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.execution.base import (
    NO_CODE_OUTCOME,
    REASON_PREFIX_BY_OUTCOME,
    ExecutionScorer,
    build_execution_score,
    compute_job_key,
)
from evaltools.scorers.execution.extraction import canonicalize_sql, extract_sql_query
from evaltools.scorers.score import Score, UnscorableError, build_scores_frame
from evaltools.tables import Row, hash_json, to_list

_SQLITE_HEADER = b"SQLite format 3\0"
_REASON_PREFIXES = REASON_PREFIX_BY_OUTCOME | {"syntax": "invalid query", "failed": "wrong result"}


@dataclass(frozen=True)
class _Database:
    path: Path
    content_hash: str


class _Comparison(NamedTuple):
    database: _Database
    reference: str
    query: str | None = None
    """None only checks that `reference` runs."""


@dataclass(frozen=True, kw_only=True)
class Sql(ExecutionScorer):
    """Pass if the output's query returns the rows of a `reference` query on the case's `database`.

    Rows are compared as a multiset, and in order as far as the reference orders them. Column order is ignored. An
    output with no query fails. An incorrect query passes if this database does not distinguish it from the reference.

    Parameters
    ----------
    max_rows : int, default 100000
        Maximum number of rows that a query can return.
    tolerance : float, default 1e-9
        Relative and absolute tolerance for non-integer numbers.
    folder : str, optional
        Base directory of a relative `database`. It defaults to, and is relative to, the project directory.
    databases : mapping of str to str, optional
        The hash of each database, set by `prepare`. A scorer with this mapping opens no other database.

    Examples
    --------
    >>> case = {"database": "shop.sqlite", "reference": "SELECT count(*) FROM orders"}
    >>> et.scorers.get("sql")(case, {"output": "select count(1) from orders"}).passed  # doctest: +SKIP
    True
    """

    max_rows: Annotated[int, Interval(ge=1, le=1 << 40)] = 100_000
    tolerance: Annotated[float, Interval(ge=0, le=0.5)] = 1e-9
    folder: str | None = None

    databases: Mapping[str, str | None] | None = None

    kind: ClassVar[str] = "sql"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference", "database")
    # `prepare` sets these on its copy. They are not fields, so a run directory cannot set them.
    _base_directory: ClassVar[Path | None] = None
    _is_user_defined: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(tolerance=float(self.tolerance))

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        super().prepare(cases)
        hashes, is_user_defined = self.databases, self.databases is None or self._is_user_defined
        if is_user_defined:
            applicable_cases = cases.filter(self.get_applicable_mask(Batch(cases, cases.select("id"))))
            hashes = {
                name: self._get_database_hash(name)
                for name in (sorted(set(applicable_cases["database"])) if applicable_cases.height else [])
            }
        prepared = replace(self, databases=hashes)
        # The workers of a cluster have other working directories.
        prepared._set_fields(_base_directory=self._get_base_directory(), _is_user_defined=is_user_defined)
        return prepared

    @property
    def is_portable(self) -> bool:
        """Reasons quote rows, so an untrusted run directory can query only databases whose hash it knows."""
        hashes = self.databases
        return (
            super().is_portable
            and hashes is not None
            and all(
                content_hash and content_hash == self._get_database_hash(name) for name, content_hash in hashes.items()
            )
        )

    def get_signature_params(self) -> dict[str, Any]:
        combined_hash = (
            None if self.databases is None else hash_json(sorted(set(filter(None, self.databases.values()))))
        )
        return super().get_signature_params() | {"folder": None, "databases": combined_hash}

    def _get_database_hash(self, name: str) -> str | None:
        try:
            return _load_database(self._get_base_directory(), name).content_hash
        except UnscorableError:
            return None

    def _get_base_directory(self) -> Path:
        if self._base_directory:
            return self._base_directory
        project_directory, _ = load_project_config()
        return project_directory / Path(self.folder or "").expanduser()

    def _resolve_database(self, base_directory: Path, name: str) -> _Database | UnscorableError:
        hint = "put sql in the list of scorers to use it as it is now"
        if self.databases is not None and name not in self.databases:
            return UnscorableError(f'this run was not scored with the database "{name}"; {hint}')
        try:
            database = _load_database(base_directory, name)
        except UnscorableError as error:
            return error
        if self.databases is not None and self.databases[name] != database.content_hash:
            return UnscorableError(f'the database "{name}" has changed; {hint}')
        return database

    def faults(self, case: Row) -> list[str]:
        database = self._resolve_database(self._get_base_directory(), case["database"])
        if isinstance(database, UnscorableError):
            return [str(database)]
        outcomes = self._run_comparisons([_Comparison(database, reference) for reference in _extract_references(case)])
        return [_attribute_to_reference(outcome).detail for outcome in outcomes.values() if outcome.kind != "passed"]

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        base_directory = self._get_base_directory()
        databases = {
            name: self._resolve_database(base_directory, name) for name in batch.get_case_column("database").unique()
        }
        rows = [
            (databases[case["database"]], _extract_references(case), extract_sql_query(result["output"]))
            for case, result in batch.get_row_pairs()
        ]
        comparisons = [
            _Comparison(database, reference, query)
            for database, references, query in rows
            if isinstance(database, _Database)
            for reference in references
        ]
        query_outcomes = self._run_comparisons([item for item in comparisons if item.query])
        # After any other outcome the reference runs alone, so that its failure is never attributed to the answer.
        valid_references = {
            item._replace(query=None): sandbox.ExecutionOutcome("passed")
            for item, outcome in query_outcomes.items()
            if outcome.kind in ("passed", "failed", "syntax")
        }
        references_alone = (item._replace(query=None) for item in comparisons)
        reference_outcomes = valid_references | self._run_comparisons(
            [item for item in references_alone if item not in valid_references]
        )

        def score_query(database: _Database, references: list[str], query: str) -> Score | UnscorableError:
            outcomes = [
                query_outcomes.get(_Comparison(database, reference, query), NO_CODE_OUTCOME)
                if reference_outcome.kind == "passed"
                else _attribute_to_reference(reference_outcome)
                for reference in references
                for reference_outcome in [reference_outcomes[_Comparison(database, reference)]]
            ]
            # An answer that matches no valid reference might have matched the broken one.
            best = min(outcomes, key=lambda outcome: (outcome.kind != "passed", outcome.kind != "broken"))
            reason = f"{_REASON_PREFIXES.get(best.kind)}: {best.detail}"
            return build_execution_score(best, reason, canonicalize_sql(query), [*map(canonicalize_sql, references)])

        return build_scores_frame(
            [
                database if isinstance(database, UnscorableError) else score_query(database, references, query)
                for database, references, query in rows
            ]
        )

    def _run_comparisons(self, comparisons: Sequence[_Comparison]) -> dict[_Comparison, sandbox.ExecutionOutcome]:
        def build_job(database: _Database, reference: str, query: str | None) -> sandbox.ExecutionJob:
            arguments = {
                "is_script": database.path.suffix.lower() == ".sql",
                "reference": reference,
                "query": query,
                "timeout": self.timeout,
                "max_rows": self.max_rows,
                "tolerance": self.tolerance,
            }
            return sandbox.ExecutionJob(
                compute_job_key(self.version, database.content_hash, arguments), arguments, database.path
            )

        distinct = list(dict.fromkeys(comparisons))
        # Each of up to four queries has its own timeout; this limit is for one that SQLite cannot interrupt.
        limits = sandbox.ResourceLimits(5 * self.timeout + 1, self.memory_mb)
        outcomes = sandbox.execute_jobs("queries", [build_job(*item) for item in distinct], limits, self.trusted)
        return dict(zip(distinct, outcomes, strict=True))


def _extract_references(case: Row) -> list[str]:
    return [extract_sql_query(text) for text in to_list(case["reference"])]


def _attribute_to_reference(outcome: sandbox.ExecutionOutcome) -> sandbox.ExecutionOutcome:
    if outcome.kind == "lost":
        return outcome
    return sandbox.ExecutionOutcome("broken", f"the reference does not run ({outcome.detail}); correct the case")


def _load_database(base_directory: Path, name: str) -> _Database:
    try:
        path = (base_directory / Path(name).expanduser()).resolve()
        if not path.is_file():
            raise UnscorableError(
                f'the database "{name}" is not a file; a relative path starts from the directory of eval.toml, or else '
                "the working directory, unless the sql scorer's `folder` names another"
            )
        if (wal_path := Path(f"{path}-wal")).exists() and wal_path.stat().st_size:
            raise UnscorableError(
                f'the database "{name}" has changes in its -wal file; close the program that writes to it'
            )
        stat_result = path.stat()
        file_state = stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns
        content_hash = (
            _hash_database_file(path, file_state) if stat_result.st_size else None
        )  # files in /proc look empty, and may block
    except (OSError, ValueError, RuntimeError) as error:
        raise UnscorableError(f'cannot read the database "{name}": {getattr(error, "strerror", error)}') from None
    if content_hash is None:
        raise UnscorableError(f'the database "{name}" is not a SQLite file; give one, or a .sql script that builds one')
    return _Database(path, content_hash)


@lru_cache(1024)
def _hash_database_file(path: Path, file_state: tuple[int, ...]) -> str | None:
    with path.open("rb") as file:
        if path.suffix.lower() != ".sql" and file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            return None
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()
