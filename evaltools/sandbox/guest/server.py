"""A fork server: starting Python and bubblewrap for each sample would cost ten times as much as the sample."""

import ctypes
import gc
import json
import marshal
import os
import re
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

OutcomeTuple = tuple[str, str, int]
"""An outcome's kind, detail and line."""

_SET_DUMPABLE, _SET_CHILD_SUBREAPER = 4, 36
_MAX_DETAIL_LENGTH = 600
_MAX_BATCH_SECONDS = 0.2
"""A process starts no further job after this time, so that progress is shown and an interrupt is not delayed."""
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SHARED_STATE_PATHS = (
    "/proc/sysvipc/shm",
    "/proc/sysvipc/sem",
    "/proc/sysvipc/msg",
    "/proc/self/limits",
    "/proc/self/net/snmp",
)


class _ProcessFailure(Exception):
    """The process of a job ended or exceeded a limit. The arguments are the outcome's kind and detail."""


def serve() -> None:
    """Reply to each batch of jobs on stdin with one line.

    The line has `+` if the sandbox state is unchanged, else `-`, then a JSON array with the reports of the first jobs.
    The jobs of a batch share a process, and those without a report are to be sent again.
    """
    config = marshal.load(sys.stdin.buffer)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if config["sandboxed"]:
        _fork_from_init()
    sys.path[:] = [*sys.path[1:], *config["packages"]]
    run_job = import_module(f"{__package__}.{config['guest']}").run_job
    # Otherwise a host that forbids a resource limit would make every sample fail.
    if not config["sandboxed"] and b'"exited"' in _supervise_jobs(
        lambda: ("passed", "", 0), [marshal.dumps({})], config
    ):
        sys.exit("cannot set the resource limits of a child process")
    initial_state = _snapshot_state(config["sandboxed"])
    gc.freeze()  # or a sample's first collection would copy every page
    os.write(1, b"ready\n")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        reports = _supervise_jobs(run_job, marshal.load(sys.stdin.buffer), config)
        os.write(1, (b"+" if _snapshot_state(config["sandboxed"]) == initial_state else b"-") + reports + b"\n")
    os._exit(0)


def _fork_from_init() -> None:
    """Fork the server from PID 1, which waits. If a sample kills or stops the server, PID 1 and all others exit."""
    if os.getpid() != 1:
        sys.exit("not in a process namespace of its own")  # where `kill(-1)` would reach the user's processes
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # a machine short of memory kills samples first
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_DUMPABLE, 0, 0, 0, 0)  # samples run as the same user, and must not open its memory or its pipes
    if server_pid := os.fork():
        status = os.waitpid(server_pid, os.WUNTRACED)[1]
        os._exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + signal.SIGKILL)
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _snapshot_state(sandboxed: bool) -> list[Any]:
    """Return the state that a sample can change and that outlives its processes."""
    if not sandboxed:
        return [os.stat(".").st_ctime_ns, os.listdir()]
    directory_stats = [(os.stat(directory).st_ctime_ns, os.stat(directory).st_size) for directory in (".", "/dev/shm")]
    scheduling = [os.getpriority(os.PRIO_PROCESS, 0), os.sched_getaffinity(0), os.sched_getscheduler(0)]
    return [directory_stats, scheduling, *map(_read_proc_file, _SHARED_STATE_PATHS)]


def _read_proc_file(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(4096)
    return b""


def _supervise_jobs(run_job: Callable[..., OutcomeTuple], jobs: list[bytes], config: dict[str, Any]) -> bytes:
    (report_read_fd, report_write_fd), (output_read_fd, output_write_fd) = os.pipe(), os.pipe()
    # Only a report with this nonce counts, so neither an exit status nor printed text can forge a pass.
    nonce = os.urandom(16).hex().encode()
    if not (child_pid := os.fork()):
        try:
            _confine_process(config, output_write_fd, report_write_fd)
            _run_and_report(run_job, jobs, nonce, config)
        finally:
            os._exit(1)
    os.close(report_write_fd)
    os.close(output_write_fd)
    reports: list[bytes] = []
    try:
        for report in _read_reports(child_pid, report_read_fd, output_read_fd, nonce, config):
            reports.append(report)
            if len(reports) == len(jobs):
                break
    except _ProcessFailure as failure:
        # An earlier job may have contributed to it, so only the first job of a process is charged with a failure.
        reports = reports or [_encode_report(*failure.args)]
    with suppress(ProcessLookupError, PermissionError):
        os.kill(-1 if config["sandboxed"] else -child_pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os.close(report_read_fd)
    os.close(output_read_fd)
    return b"[" + b",".join(reports) + b"]"


def _make_exit_failure(status: int) -> _ProcessFailure:
    if status < 0:
        return _ProcessFailure("killed", f"by signal {-status} ({signal.strsignal(-status)})")
    return _ProcessFailure("exited", f"with status {status} before the tests finished")


def _confine_process(config: dict[str, Any], output_write_fd: int, report_write_fd: int) -> None:
    """In the child, close stdin, redirect output to the pipe and the report to descriptor 3, and set the limits."""
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for source, target in ((output_write_fd, 1), (output_write_fd, 2), (report_write_fd, 3)):
        os.dup2(source, target, inheritable=target != 3)
    os.closerange(4, 64)
    limits = {resource.RLIMIT_FSIZE: config["file_mb"] << 20, resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: 256}
    if sys.platform == "linux":
        limits[resource.RLIMIT_AS] = config["memory_mb"] << 20
    if config["sandboxed"]:
        # The count is per user namespace, and includes process 1 and the server.
        limits |= {resource.RLIMIT_NPROC: config["processes"] + 2, resource.RLIMIT_MSGQUEUE: 0}
    for name, limit in limits.items():
        hard_limit = resource.getrlimit(name)[1]
        resource.setrlimit(name, (limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit),) * 2)


def _run_and_report(
    run_job: Callable[..., OutcomeTuple], jobs: list[bytes], nonce: bytes, config: dict[str, Any]
) -> NoReturn:
    # Bound first: the sample may replace these, and may leave no memory to build a report.
    write, getpid, exit_process, original_pid = os.write, os.getpid, os._exit, os.getpid()
    get_time, deadline = time.monotonic, time.monotonic() + _MAX_BATCH_SECONDS
    memory_report = nonce + _encode_report("memory", f"it needed more than {config['memory_mb']} MB") + b"\n"
    for job in jobs:
        report = memory_report
        with suppress(MemoryError):
            report = nonce + _encode_report(*run_job(**marshal.loads(job))) + b"\n"
        # A process that the sample forked must not report, and a job's memory use counts only in a new process.
        if getpid() != original_pid or (report is memory_report and job is not jobs[0]):
            break
        write(3, report)
        if report is memory_report or get_time() > deadline:
            break
    exit_process(0)


def _read_reports(
    child_pid: int, report_read_fd: int, output_read_fd: int, nonce: bytes, config: dict[str, Any]
) -> Iterator[bytes]:
    """Yield the child's reports, until it exits or a job exceeds a limit, which raises `_ProcessFailure`."""
    start, timeout = time.monotonic(), config["timeout"]
    pipes, report_buffer, output_size, exited_pid, status = [report_read_fd, output_read_fd], b"", 0, 0, 0
    while True:
        ready = select.select([0, *pipes], [], [], 0 if exited_pid else 0.02 if pipes else 0.001)[0]
        if 0 in ready:  # stdin has closed: --die-with-parent does not reach a sandbox that root started as nobody
            raise _ProcessFailure("lost", "the evaluation has ended")
        for pipe in ready:
            if not (data := os.read(pipe, 1 << 16)):
                pipes.remove(pipe)
            output_size += len(data)
            if pipe == report_read_fd:
                report_buffer = report_buffer[-(1 << 14) :] + data
        while b"\n" in (unread := report_buffer.partition(nonce)[2]):
            report, _, report_buffer = unread.partition(b"\n")
            yield report
        if output_size > config["output_mb"] << 20:
            raise _ProcessFailure("output", f"it printed more than {config['output_mb']} MB")
        if exited_pid and report_read_fd not in ready:
            raise _make_exit_failure(os.waitstatus_to_exitcode(status))
        if not exited_pid:
            exited_pid, status = os.waitpid(child_pid, os.WNOHANG)
        elapsed = time.monotonic() - start
        if (
            not exited_pid
            and elapsed > timeout
            and elapsed - min(_get_run_queue_seconds(child_pid), 9 * timeout) > timeout
        ):
            raise _ProcessFailure("timeout", f"it did not finish in {timeout:g} s")


def _get_run_queue_seconds(child_pid: int) -> float:
    """Return the seconds spent in the run queue. The timeout excludes them, so that load fails no correct answer."""
    fields = _read_proc_file(f"/proc/{child_pid}/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0


def _encode_report(kind: str, detail: str, line: int = 0, dumps: Callable[..., str] = json.dumps) -> bytes:
    # An object's address would differ from run to run, and a lone surrogate is not valid UTF-8.
    detail = _ADDRESS.sub("", detail[:_MAX_DETAIL_LENGTH]).encode(errors="replace").decode()
    return dumps([kind, detail, line]).encode()
