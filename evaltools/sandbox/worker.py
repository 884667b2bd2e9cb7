"""The host side of one sandbox, which runs one batch of jobs at a time."""

import json
import marshal
import os
import select
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from evaltools.errors import InputError
from evaltools.sandbox import bubblewrap
from evaltools.sandbox.jobs import ExecutionJob, ExecutionOutcome, ResourceLimits

_GRACE_PERIOD_SECONDS = 60
"""Seconds to wait for a sandbox in addition to its own timeout."""
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Each thread would reserve address space of its own, which the limit on memory counts.
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class ExitStatus(NamedTuple):
    code: int
    last_error_line: str


class SandboxWorker:
    """Starts a sandbox on first use, and restarts it after any job that changed its state.

    Use it from one thread: bubblewrap dies with the thread that started it.
    """

    def __init__(self, guest: str, limits: ResourceLimits, trusted: bool, databases: list[Path]) -> None:
        self.guest, self.limits, self.trusted = guest, limits, trusted
        self.mount_paths = {path: str(path) if trusted else f"/databases/{i}" for i, path in enumerate(databases)}
        self._process: subprocess.Popen[bytes] | None = None
        self._stack = ExitStack()

    def run(self, jobs: list[ExecutionJob]) -> list[ExecutionOutcome]:
        """Run `jobs` in one process, and return the outcomes of the first ones: at least one, and possibly not all."""
        message = [
            marshal.dumps(job.arguments | ({"database": self.mount_paths[job.database]} if job.database else {}))
            for job in jobs
        ]
        reply = _send_request(self._process or self.start(), message, 10 * self.limits.timeout + _GRACE_PERIOD_SECONDS)
        if not reply:
            exit_code, last_error_line = self.close()
            if len(jobs) > 1:
                return self.run(jobs[:1])
            if exit_code > 128 or (self.trusted and exit_code < 0):
                return [ExecutionOutcome("killed", "it killed or stopped the process that ran it")]
            detail = f"the sandbox broke down ({last_error_line or 'it gave no reply'}); score again"
            return [ExecutionOutcome("lost", detail)]
        if not reply.startswith(b"+"):
            self.close()
        return [ExecutionOutcome(*report) for report in json.loads(reply[1:])]

    def start(self) -> subprocess.Popen[bytes]:
        command = [bubblewrap.get_base_interpreter(), "-SPB", "-c", "from guest.server import serve; serve()"]
        if self.trusted:
            guest = bubblewrap.GUEST_HOST_PATH
            temp_directory = self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        else:
            guest, temp_directory = Path(bubblewrap.GUEST_MOUNT_PATH), bubblewrap.TEMP_MOUNT_PATH
            files = {name: path for path, name in self.mount_paths.items()}
            command = bubblewrap.build_bwrap_command(
                command, self.limits.file_mb, files, allow_fork=self.guest == "programs"
            )
        try:
            self._process = process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=_ENVIRONMENT | {"HOME": temp_directory, "TMPDIR": temp_directory, "PYTHONPATH": str(guest.parent)},
                cwd=temp_directory if self.trusted else "/",
                start_new_session=True,
            )
        except OSError as error:
            self._stack.close()
            raise self._make_start_error(str(error)) from None
        config = {"guest": self.guest, "sandboxed": not self.trusted, "packages": bubblewrap.list_package_directories()}
        if not _send_request(process, config | asdict(self.limits), _GRACE_PERIOD_SECONDS):
            raise self._make_start_error(self.close().last_error_line)
        return process

    def _make_start_error(self, detail: str) -> InputError:
        if not self.trusted:
            return bubblewrap.make_unavailable_error(f"it did not start ({detail})")
        return InputError(
            f"trusted=True runs each output in a child process of {bubblewrap.get_base_interpreter()}, which did not "
            f"start ({detail}); score with a standard Python installation that may create processes"
        )

    def close(self) -> ExitStatus:
        """Terminate the sandbox and all its processes."""
        process, self._process = self._process, None
        if process is None:
            return ExitStatus(0, "")
        with self._stack:
            try:
                _, stderr = process.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                _, stderr = process.communicate()
        return ExitStatus(process.returncode, stderr.decode(errors="replace").strip().rpartition("\n")[2])


def _send_request(process: subprocess.Popen[bytes], message: list[bytes] | dict[str, Any], timeout: float) -> bytes:
    """Send `message` and return the reply line, or b"". Replies are JSON: marshal must not read untrusted bytes."""
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(marshal.dumps(message))
        process.stdin.flush()
    poller = select.poll()
    poller.register(process.stdout, select.POLLIN)
    return process.stdout.readline() if poller.poll(timeout * 1000) else b""
