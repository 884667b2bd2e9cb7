"""Running jobs on local threads or processes, or on a Dask cluster. Results are yielded in job order."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from evaltools.errors import InputError, RunAborted

T = TypeVar("T")
MIN_SECONDS_FOR_PROCESSES = 8.0
"""The estimated remaining time above which worker processes are worth their startup cost."""
MAX_LOCAL_WORKERS = 8
"""A worker process takes about 200 MB, so more would bring a million cases above 4 GB."""


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_worker_count(client: Any) -> int:
    """Return the number of jobs that can run concurrently on the Dask `client`, or locally if it is None."""
    if client is None:
        return min(get_cpu_count(), MAX_LOCAL_WORKERS)
    if not hasattr(client, "nthreads"):
        raise InputError(f"client is a {type(client).__name__}; pass a dask.distributed.Client")
    if not (thread_count := sum(client.nthreads().values())):
        raise InputError("the Dask scheduler has no workers; start one with `dask worker ADDRESS`")
    return int(thread_count)


def run_jobs_locally(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Run `jobs` on threads, switching to processes if they are bound by the GIL and enough work remains."""
    worker_count = get_worker_count(None)
    if len(jobs) < 2:
        yield from (job() for job in jobs)
        return
    remaining_jobs = jobs[2 * worker_count :]
    with ThreadPoolExecutor(worker_count) as thread_pool:
        # The first round also loads libraries and models, so the second one is timed.
        yield from _run_in_order(thread_pool.submit, jobs[:worker_count], worker_count)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        yield from _run_in_order(thread_pool.submit, jobs[worker_count : 2 * worker_count], worker_count)
        wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
        releases_gil = cpu_seconds > wall_seconds * max(1.25, worker_count / 2)
        remaining_seconds = wall_seconds * len(remaining_jobs) / worker_count
        if worker_count == 1 or releases_gil or remaining_seconds < MIN_SECONDS_FOR_PROCESSES:
            yield from _run_in_order(thread_pool.submit, remaining_jobs, worker_count)
            return
    from loky import ProcessPoolExecutor  # unlike multiprocessing, it needs no `__main__` guard in a script

    with ProcessPoolExecutor(worker_count, env={"POLARS_MAX_THREADS": "1"}) as process_pool:
        yield from _run_in_order(process_pool.submit, remaining_jobs, worker_count)


def run_jobs_on_cluster(client: Any, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Run `jobs` on the Dask `client`, which retries a job if its worker dies."""
    import cloudpickle
    from distributed import KilledWorker

    # The scheduler imports whatever a task names. This function is pickled by value, and the job is opaque bytes.
    def run_pickled_job(payload: bytes) -> Any:
        import pickle

        return pickle.loads(payload)()

    def submit_job(job: Callable[[], T]) -> Any:
        return client.submit(run_pickled_job, cloudpickle.dumps(job), pure=False)

    try:
        yield from _run_in_order(submit_job, jobs, get_worker_count(client))
    except ModuleNotFoundError as error:
        raise InputError(
            f'a Dask worker cannot import the module "{error.name}"; install it on every worker, add its directory to '
            "their PYTHONPATH, or send it with client.upload_file"
        ) from None
    except KilledWorker as error:
        raise RunAborted(f"one chunk kept killing its Dask worker; see the workers' logs ({error})") from None


def _run_in_order(submit: Callable[[Any], Any], jobs: Iterable[Callable[[], T]], worker_count: int) -> Iterator[T]:
    """Submit `jobs` through a bounded queue, which limits memory use and the delay of an interrupt."""
    pending_futures: deque[Any] = deque()
    try:
        for job in jobs:
            pending_futures.append(submit(job))
            if len(pending_futures) > 2 * worker_count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        for future in pending_futures:
            future.cancel()


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10)
    except ImportError:
        raise InputError('--scheduler needs Dask; install it with pip install ".[cluster]" in a checkout') from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None
    with client:
        yield client
