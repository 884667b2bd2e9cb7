"""Running math-verify in worker processes, so that its timeout works on any thread."""

import atexit
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from evaltools.errors import InputError

_Worker = subprocess.Popen[str]
_idle_workers_by_pid: defaultdict[int, list[_Worker]] = defaultdict(list)
"""Keyed by process id, because a forked child must not use its parent's pipes."""


@lru_cache(maxsize=1 << 14)
def compare_in_worker(expected: str, actual: str, tolerance: float, timeout: float) -> bool:
    """Return whether two LaTeX expressions are equivalent.

    Raises TimeoutError if the comparison exceeds `timeout` seconds or the worker's memory limit.
    """
    worker = _acquire_worker()
    assert worker.stdin and worker.stdout
    reply = ""
    try:
        print(json.dumps([expected, actual, tolerance, timeout]), file=worker.stdin, flush=True)
        reply = worker.stdout.readline()
    finally:
        if reply:
            _idle_workers_by_pid[os.getpid()].append(worker)
        else:
            _stop_worker(worker)
    if not reply:
        raise TimeoutError
    return bool(json.loads(reply))


def _acquire_worker() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle_workers_by_pid[os.getpid()].pop()).poll() is not None:
            _stop_worker(worker)
        return worker
    worker = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "0"},  # sympy's results can depend on the order of a set
        start_new_session=True,  # an interrupt in a terminal or a notebook must not end idle workers
    )
    if not (worker.stdout and worker.stdout.readline()):
        _stop_worker(worker)
        raise InputError(f"{sys.executable} cannot import math-verify; install it with `pip install math-verify`")
    return worker


def _stop_worker(worker: _Worker) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def stop_idle_workers() -> None:
    """End the workers of this process that are not in use."""
    for worker in _idle_workers_by_pid.pop(os.getpid(), []):
        _stop_worker(worker)
