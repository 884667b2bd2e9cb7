"""The bubblewrap command line, and the paths that are visible inside the sandbox."""

import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from evaltools.errors import InputError

GUEST_HOST_PATH = Path(__file__).parent / "guest"
GUEST_MOUNT_PATH = "/evaltools/guest"
TEMP_MOUNT_PATH = "/scratch"
# Not the whole of /usr or of Python's prefix: projects live in /usr/src, and a prefix may be a project directory.
_SYSTEM_PATHS = (
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
)
_LOADER_PATHS = ("/etc/ld.so.cache", "/etc/alternatives")
_EXEC_AS_NOBODY = (
    "import os, sys; os.setgroups([]); os.setgid(65534); os.setuid(65534); os.execv(sys.argv[1], sys.argv[1:])"
)


def make_unavailable_error(cause: str) -> InputError:
    return InputError(
        f"generated code runs only in a sandbox, and {cause}. The sandbox is bubblewrap 0.8 or later on Linux: "
        "`apt install bubblewrap` or `conda install -c conda-forge bubblewrap`. It needs user namespaces, which "
        "Docker and Ubuntu 24.04 restrict by default (see docs/scorers/execution.md). To run answers that you trust "
        "with no sandbox, give the scorer trusted=True"
    )


def find_bwrap_executable() -> str:
    if (executable := shutil.which("bwrap")) is None:
        raise make_unavailable_error("bwrap is not on PATH")
    return os.path.realpath(executable)


def get_base_interpreter() -> str:
    """Return the interpreter behind any virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def list_package_directories() -> list[str]:
    directories = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    return [os.path.realpath(directory) for directory in directories if Path(directory).is_dir()]


def build_bwrap_command(command: Sequence[str], file_mb: int, files: Mapping[str, Path], allow_fork: bool) -> list[str]:
    """Wrap `command` to run with read-only libraries, `files` at their mount paths and an empty temporary directory.

    `allow_fork` is whether jobs can start processes.
    """
    bwrap, size = find_bwrap_executable(), str(file_mb << 20)
    python_paths = [
        get_base_interpreter(),
        *map(os.path.realpath, (f"{sys.base_prefix}/lib", sysconfig.get_path("stdlib"))),
        *list_package_directories(),
    ]
    mounts = {path: path for path in (*_SYSTEM_PATHS, *_LOADER_PATHS, *python_paths) if Path(path).exists()}
    mounts |= {GUEST_MOUNT_PATH: str(GUEST_HOST_PATH)} | {name: str(path) for name, path in files.items()}

    def build_sandbox_arguments(sources: Mapping[str, str]) -> list[str]:
        return [
            *(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            *("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"),
            *_build_read_only_arguments(sources),
            *("--proc", "/proc", "--dev", "/dev"),
            *("--size", size, "--tmpfs", TEMP_MOUNT_PATH, "--size", size, "--tmpfs", "/dev/shm"),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", TEMP_MOUNT_PATH, "--", *command),
        ]

    if os.getuid() != 0 or not allow_fork:
        return build_sandbox_arguments(mounts)
    # The kernel exempts root from the limit on processes, even in a user namespace, so root starts the sandbox as
    # nobody. The outer bubblewrap only makes Python, which may be in root's home, readable by that user.
    return [
        *(bwrap, "--die-with-parent", "--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
        *_build_read_only_arguments(mounts | _get_bwrap_mounts(bwrap)),
        *("--bind", "/proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--chdir", "/"),
        *("--", get_base_interpreter(), "-I", "-S", "-c", _EXEC_AS_NOBODY),
        *build_sandbox_arguments({name: name for name in mounts}),
    ]


def _get_bwrap_mounts(bwrap: str) -> dict[str, str]:
    """Return mounts for the executable and the sibling directory from which conda's build loads libcap."""
    return {str(path): str(path) for path in (Path(bwrap), Path(bwrap).parent.parent / "lib") if path.exists()}


def _build_read_only_arguments(sources: Mapping[str, str]) -> list[str]:
    # Without --dir, bubblewrap creates a mount's parent directories with owner-only permissions.
    return [
        argument
        for name, source in sorted(sources.items())
        for argument in ("--dir", str(Path(name).parent), "--ro-bind", source, name)
    ]
