"""Timing, and one way to print a result."""

import gc
import time


def measure_min_seconds(work, repeats=3):
    """The least wall time of several runs, in seconds: whatever else the machine does only adds to it."""
    times = []
    for _ in range(repeats):
        gc.collect()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_speed_ratio(job, evaltools_seconds, peer, peer_seconds):
    print(
        f"| {job} | {evaltools_seconds:.3g} s | {peer} | {peer_seconds:.3g} s | "
        f"{peer_seconds / evaltools_seconds:.1f} |",
        flush=True,
    )
