"""Kernels of the current interpreter. This module imports little, so that a kernel can start before other imports."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

# `__import__` binds no name in the notebook's namespace.
_STARTUP_OPTION = "--IPKernelApp.exec_lines=__import__('evaltools.reports.kernel_startup', fromlist=['']).{}()"


class Kernel(AsyncKernelManager):
    """A kernel manager that ignores installed kernelspecs, since `python3` could point at another environment."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._clients: list[AsyncKernelClient] = []
        self._unrelated_tasks: set[asyncio.Task[Any]] = set()

    @property
    def kernel_spec(self) -> KernelSpec:
        command = [
            sys.executable,
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
            "--HistoryManager.hist_file=:memory:",
            # A kernel is interrupted before its shutdown, and an idle one would log that as an error.
            "--IPKernelApp.log_level=CRITICAL",
            _STARTUP_OPTION.format("configure_kernel"),
        ]
        # Without this variable, ipykernel 6 prints its debugger's warning about frozen modules.
        env = {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}
        return KernelSpec(argv=command, env=env, language="python", display_name="Python 3")

    def client(self, **kwargs: Any) -> AsyncKernelClient:  # type: ignore[override]
        """Create a client, which `close` stops. nbclient stops only the clients of a kernel that it started."""
        self._clients.append(super().client(**kwargs))
        return self._clients[-1]

    async def launch(self, working_directory: Path, arguments: list[str]) -> None:
        """Start the kernel process with the additional command-line `arguments`."""
        self._unrelated_tasks = asyncio.all_tasks()
        await self.start_kernel(cwd=str(working_directory), extra_arguments=arguments)

    async def close(self, kill: bool) -> None:
        """Stop the kernel process, with SIGKILL if `kill`, and release the sockets."""
        # After a KeyboardInterrupt, nbclient's tasks are still pending, and would log the shutdown as an error.
        pending_tasks = asyncio.all_tasks() - self._unrelated_tasks - {asyncio.current_task()}
        for task in pending_tasks:
            task.cancel()
        await asyncio.gather(*pending_tasks, return_exceptions=True)
        for client in self._clients:
            client.stop_channels()
        if await self.is_alive():
            await self.shutdown_kernel(now=kill)
        else:
            await self.cleanup_resources()


@contextmanager
def start_kernel(working_directory: Path, is_standard_report: bool = False) -> Iterator[Kernel]:
    """Launch a kernel without waiting until it is ready, and stop it on exit."""
    arguments = [_STARTUP_OPTION.format("preload_report_modules")] if is_standard_report else []
    with tempfile.TemporaryDirectory(prefix="et") as socket_directory:
        kernel = Kernel(transport="ipc", ip=f"{socket_directory}/k") if os.name == "posix" else Kernel()
        try:
            run_sync(kernel.launch)(working_directory, arguments)
            yield kernel
        finally:
            # Another notebook can have unflushed files or exit handlers, which need a graceful shutdown.
            run_sync(kernel.close)(kill=is_standard_report)


def prestart_kernel(notebook: str | Path | None) -> AbstractContextManager[Kernel | None]:
    """Launch the standard report's kernel if `notebook` is None. Any other notebook is validated first."""
    return start_kernel(Path.cwd(), is_standard_report=True) if notebook is None else nullcontext()
