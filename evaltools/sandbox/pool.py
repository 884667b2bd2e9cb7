"""Job execution: outcomes come from the cache, or from one sandbox per CPU."""

from __future__ import annotations

import os
import select
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from threading import Event

from evaltools.errors import InputError
from evaltools.parallel import get_cpu_count
from evaltools.progress import track_progress
from evaltools.sandbox import bubblewrap
from evaltools.sandbox.cache import ExecutionCache
from evaltools.sandbox.jobs import ExecutionJob, ExecutionOutcome, ResourceLimits
from evaltools.sandbox.worker import SandboxWorker

_MAX_DATABASE_MOUNTS = 100
"""Per sandbox, because each mount slows the next."""
_MAX_QUERY_BATCH_SIZE = 64
"""A read-only query cannot affect the next one, so queries share a process: a fork costs more than most of them."""


def require() -> None:
    """Check that a sandbox starts on this machine.

    Raises
    ------
    InputError
        If bubblewrap is missing or cannot start. The message has the installation steps.
    """
    _require_supported_platform()
    with closing(SandboxWorker("programs", ResourceLimits(), False, [])) as worker:
        worker.start()


def _require_supported_platform() -> None:
    if not hasattr(os, "fork") or not hasattr(select, "poll"):
        raise InputError(
            "generated code cannot run on this platform, even with trusted=True, because Python lacks os.fork or "
            "select.poll here; use Linux or macOS, or on Windows WSL 2"
        )


def execute_jobs(
    guest: str, jobs: Sequence[ExecutionJob], limits: ResourceLimits, trusted: bool = False
) -> list[ExecutionOutcome]:
    """Execute jobs in parallel, reusing cached outcomes.

    Parameters
    ----------
    guest : {"programs", "queries"}
        The guest module that runs each job.
    jobs : sequence of ExecutionJob
        Jobs with equal keys run once.
    limits : ResourceLimits
        The limits of each job.
    trusted : bool, default False
        Execute without the sandbox.

    Returns
    -------
    list of ExecutionOutcome
        One outcome per job, in order.

    Raises
    ------
    InputError
        If the sandbox is unavailable.
    """
    _require_supported_platform()
    if not trusted:
        bubblewrap.find_bwrap_executable()  # so that a warm cache does not hide a missing sandbox
    jobs_by_key = {job.key: job for job in jobs}
    with closing(ExecutionCache(guest, limits, trusted)) as cache:
        outcomes_by_key = cache.read_outcomes(jobs_by_key)
        uncached_jobs = [job for key, job in jobs_by_key.items() if key not in outcomes_by_key]
        if uncached_jobs:
            with closing(_run_jobs(guest, uncached_jobs, limits, trusted)) as outcomes:
                for job, outcome in track_progress(outcomes, len(uncached_jobs), "Executing"):
                    outcomes_by_key[job.key] = outcome
                    cache.add_outcome(job.key, outcome)
    return [outcomes_by_key[job.key] for job in jobs]


def _run_jobs(
    guest: str, jobs: list[ExecutionJob], limits: ResourceLimits, trusted: bool
) -> Generator[tuple[ExecutionJob, ExecutionOutcome], None, None]:
    databases = list(dict.fromkeys(job.database for job in jobs))
    for start in range(0, len(databases), _MAX_DATABASE_MOUNTS):
        mounted = databases[start : start + _MAX_DATABASE_MOUNTS]
        pending_jobs = deque(job for job in jobs if job.database in mounted)
        # Starting a sandbox costs more than a few jobs do.
        worker_count = min(get_cpu_count(), 1 + len(pending_jobs) // 4)
        workers = [SandboxWorker(guest, limits, trusted, [*filter(None, mounted)]) for _ in range(worker_count)]
        yield from _run_workers(pending_jobs, workers, _MAX_QUERY_BATCH_SIZE if guest == "queries" else 1)


def _run_workers(
    pending_jobs: deque[ExecutionJob], workers: list[SandboxWorker], max_batch_size: int
) -> Iterator[tuple[ExecutionJob, ExecutionOutcome]]:
    """Yield outcomes as they complete. After an error or an interrupt, workers finish only their current batch."""
    result_queue: SimpleQueue[tuple[ExecutionJob, ExecutionOutcome] | Exception] = SimpleQueue()
    is_stopped = Event()

    def pop_batch() -> list[ExecutionJob]:
        batch = []
        with suppress(IndexError):
            for _ in range(min(max_batch_size, 1 + len(pending_jobs) // len(workers))):
                batch.append(pending_jobs.popleft())
        return batch

    def run_worker(worker: SandboxWorker) -> None:
        with closing(worker):
            try:
                while not is_stopped.is_set() and (batch := pop_batch()):
                    outcomes = worker.run(batch)
                    pending_jobs.extendleft(reversed(batch[len(outcomes) :]))
                    for result in zip(batch, outcomes, strict=False):
                        result_queue.put(result)
            except Exception as error:
                result_queue.put(error)

    job_count = len(pending_jobs)
    with ThreadPoolExecutor(len(workers)) as executor:
        try:
            for worker in workers:
                executor.submit(run_worker, worker)
            for _ in range(job_count):
                if isinstance(result := result_queue.get(), Exception):
                    raise result
                yield result
        finally:
            is_stopped.set()
