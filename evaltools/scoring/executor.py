"""Running scorers over aligned cases and results in chunks."""

import inspect
import math
import operator
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from evaltools.errors import InputError
from evaltools.parallel import get_worker_count, run_jobs_locally, run_jobs_on_cluster
from evaltools.progress import track_progress
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.custom import FunctionScorer
from evaltools.scorers.registry import is_builtin_scorer
from evaltools.scorers.score import SCORES_SCHEMA, build_scores_frame
from evaltools.scoring.spec import get_citation_pattern
from evaltools.tables.raw import build_constant_column
from evaltools.text.redaction import redact_column

CHUNK_ROW_COUNT = 5_000
_MAX_CONCURRENT_ROWS = 20_000
"""Local workers score at most this many rows at once, so that more cores do not multiply their working memory."""
SCORE_TABLE_SCHEMA = pl.Schema({"row": pl.UInt32(), "scorer": pl.String(), **SCORES_SCHEMA, "skipped": pl.Boolean()})
"""One row for each result and applicable scorer. `skipped` marks an incomplete output, which is not scored."""

# A Dask worker has several threads, and user functions and models are not thread-safe.
_SERIAL_SCORER_LOCK = threading.RLock()


def score_rows(
    scorers: Sequence[Scorer],
    cases: pl.DataFrame,
    results: pl.DataFrame,
    scored_statuses: Sequence[str],
    *,
    citation_pattern: str | None = None,
    client: Any = None,
) -> pl.DataFrame:
    """Return the score table of `scorers` over aligned `cases` and `results`, in `SCORE_TABLE_SCHEMA`.

    `citation_pattern` is the suite's pattern, if `scorers` is a subset of its scorers. `client` is a Dask client.
    """
    citation_pattern = citation_pattern or get_citation_pattern(scorers)
    chunks_per_worker, min_chunk_size = (4, 16) if client else (1, 500)
    concurrent_row_count = cases.height if client else min(cases.height, _MAX_CONCURRENT_ROWS)
    chunk_size = math.ceil(concurrent_row_count / (get_worker_count(client) * chunks_per_worker))
    chunk_size = min(CHUNK_ROW_COUNT, max(chunk_size, min_chunk_size))

    def create_jobs(is_thread_safe: bool) -> list[partial[pl.DataFrame]]:
        group = [scorer for scorer in scorers if scorer.is_thread_safe == is_thread_safe]
        score_chunk = partial(_score_chunk, group, scored_statuses, citation_pattern)
        # Serial chunks gain nothing from being small, and a model's batches would shrink with the number of cores.
        size = chunk_size if is_thread_safe or client else CHUNK_ROW_COUNT
        return [
            partial(score_chunk, cases.slice(offset, size), results.slice(offset, size), offset)
            for offset in range(0, cases.height if group else 0, size)
        ]

    parallel_jobs, serial_jobs = create_jobs(is_thread_safe=True), create_jobs(is_thread_safe=False)
    if client:
        tables = run_jobs_on_cluster(client, parallel_jobs + serial_jobs)
    else:
        tables = chain(run_jobs_locally(parallel_jobs), (job() for job in serial_jobs))
    job_count = len(parallel_jobs) + len(serial_jobs)
    table = pl.concat([SCORE_TABLE_SCHEMA.to_frame(), *track_progress(tables, job_count, "Scoring")], rechunk=True)
    custom_names = [scorer.name for scorer in scorers if not (is_builtin_scorer(scorer) and scorer.is_portable)]
    return redact_reasons(table, custom_names)


def sort_score_table(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by `row` and `scorer`. One integer key takes a fraction of the time and memory of the two columns."""
    names = pl.Enum(table["scorer"].unique().sort())
    keys = table["row"].cast(pl.UInt64) * len(names.categories) + table["scorer"].cast(names).to_physical()
    return table[keys.arg_sort()]


def redact_reasons(table: pl.DataFrame, custom_scorer_names: Sequence[str]) -> pl.DataFrame:
    """Redact the reasons that can hold error text: those of scorer errors, and all of `custom_scorer_names`.

    The other reasons of a built-in scorer quote only the case and the output, which are stored verbatim.
    """
    if not (custom_scorer_names or table["value"].has_nulls()):
        return table
    has_error_text = pl.col("value").is_null()
    if custom_scorer_names:
        has_error_text |= pl.col("scorer").is_in(custom_scorer_names)
    mask = table.select(has_error_text & pl.col("reason").is_not_null()).to_series()
    reasons = table["reason"].filter(mask)
    if (redacted := redact_column(reasons)).equals(reasons):
        return table
    return table.with_columns(table["reason"].clone().scatter(mask.arg_true(), redacted))


def _score_chunk(
    scorers: Sequence[Scorer],
    scored_statuses: Sequence[str],
    citation_pattern: str | None,
    cases: pl.DataFrame,
    results: pl.DataFrame,
    row_offset: int,
) -> pl.DataFrame:
    """Score one chunk. This is the unit of work for a thread, a process and a Dask worker alike."""
    batch = Batch(cases, results, citation_pattern)
    is_complete = reduce(operator.or_, (batch.get_result_column("status") == status for status in scored_statuses))
    with nullcontext() if all(scorer.is_thread_safe for scorer in scorers) else _SERIAL_SCORER_LOCK:
        tables = [_build_score_table(scorer, batch, is_complete) for scorer in scorers]
    batch.clear_cache()
    table = pl.concat(tables)
    return table.replace_column(0, table["row"] + row_offset)


def _build_score_table(scorer: Scorer, batch: Batch, is_complete: pl.Series) -> pl.DataFrame:
    is_applicable = scorer.get_applicable_mask(batch)
    all_rows = pl.Series(np.arange(len(batch), dtype=np.uint32))
    rows, skipped_rows = all_rows.filter(is_applicable & is_complete), all_rows.filter(is_applicable & ~is_complete)
    selected = batch.select_rows(rows)
    scores = _score_isolating_errors(scorer, selected) if len(rows) else SCORES_SCHEMA.to_frame()
    names = build_constant_column(scorer.name, len(rows), pl.String)
    table = pl.DataFrame(
        {"row": rows, "scorer": names, **scores.to_dict(), "skipped": build_constant_column(False, len(rows))}
    )
    if scores["value"].has_nulls():
        table = table.filter(pl.col("value").is_not_null() | pl.col("reason").is_not_null())
    if len(skipped_rows):
        skipped = skipped_rows.to_frame("row").with_columns(scorer=pl.lit(scorer.name), skipped=True)
        table = pl.concat([table, skipped], how="diagonal")
    if isinstance(scorer, FunctionScorer) and len(rows) and (records := scorer.collect_named_scores(selected)):
        named = pl.DataFrame(records, {"row": pl.UInt32, "scorer": pl.String, "value": pl.Float64}, orient="row")
        table = pl.concat([table, named.with_columns(row=rows.gather(named["row"]), skipped=False)], how="diagonal")
    return table


def _score_isolating_errors(scorer: Scorer, batch: Batch) -> pl.DataFrame:
    """Score `batch`. If a column operation raises, bisect the batch so that only the causing rows get the error."""
    try:
        return scorer.compute_scores(batch)
    except InputError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if len(batch) == 1:
            return build_scores_frame([error if isinstance(error, Exception) else RuntimeError(str(error))])
    rows, midpoint = pl.int_range(len(batch), dtype=pl.UInt32, eager=True), len(batch) // 2
    halves = batch.select_rows(rows[:midpoint]), batch.select_rows(rows[midpoint:])
    return pl.concat(_score_isolating_errors(scorer, half) for half in halves)


def infer_is_check(scorer: Scorer, table: pl.DataFrame) -> bool:
    """Return whether `scorer` is a check. For a function this follows from its return values, or its annotation."""
    if not isinstance(scorer, FunctionScorer) or scorer.diagnostic or scorer.threshold is not None:
        return scorer.is_check
    rows = table.filter(pl.col("scorer") == scorer.name)
    if rows["value"].is_not_null().any():
        return rows["passed"].is_not_null().any()
    return inspect.signature(scorer.function).return_annotation not in (float, "float")
