"""Each sample is self-limiting, so that it would be harmless even if the sandbox failed."""

import os
import select
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import pytest

import evaltools as et
from evaltools.sandbox import bubblewrap, pool, worker
from tests.makers import read_directory_files

pytestmark = pytest.mark.usefixtures("sandbox")

CORRECT = "def f(): return 1"
LIMITS = {"timeout": 2, "memory_mb": 128, "processes": 4, "file_mb": 1, "output_mb": 1}


@pytest.fixture(autouse=True)
def single_worker(monkeypatch):
    """Run samples consecutively in one worker, where they could interfere with each other."""
    monkeypatch.setattr(pool, "get_cpu_count", lambda: 1)


def get_reasons(*programs, **settings):
    """Return the reason for each program with a correct answer appended, or None if it passes."""
    rows = [
        {"id": f"{i:03}", "tests": "assert f() == 1", "output": f"{textwrap.dedent(program)}\n{CORRECT}  # {i}"}
        for i, program in enumerate(programs)
    ]
    return et.score(rows, scorers=[et.scorers.get("code", **LIMITS | settings)]).scores["reason"].to_list()


def assert_isolated_failure(program, expected_prefix, **settings):
    before, reason, after = get_reasons("", program, "", **settings)
    assert (before, after) == (None, None)
    assert reason.startswith(expected_prefix), reason


def find_processes_by_name(name):
    def has_name(path):
        try:
            return path.read_text().strip() == name
        except OSError:
            return False

    return [path for path in Path("/proc").glob("[0-9]*/comm") if has_name(path)]


@pytest.mark.parametrize(
    "program",
    [
        "import time\nend = time.time() + 8\nwhile time.time() < end: pass",
        "import time; time.sleep(8)",
        "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(8)",
        "import os, time; os.closerange(0, 9); time.sleep(8)",
    ],
    ids=["loops", "sleeps", "blocks signals", "closes its pipes"],
)
def test_slow_sample_times_out(program):
    assert_isolated_failure(program, "timeout: it did not finish in 0.3 s", timeout=0.3)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("held = [bytes(1 << 20) for _ in range(300)]", "out of memory: it needed more than 128 MB"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "runtime error: ValueError"),
        ("for _ in range(8000): print('x' * 1000)", "too much output: it printed more than 1 MB"),
        ("import os\nfor _ in range(8000): os.write(3, b'x' * 1000)", "too much output"),
        ("open('big', 'wb').write(bytes(3 << 20))", "runtime error: OSError"),
        ("for i in range(8): open(str(i), 'wb').write(bytes(400_000))", "runtime error: OSError: [Errno 28]"),
        ("for i in range(8): open(f'/dev/shm/et{i}', 'wb').write(bytes(400_000))", "runtime error: OSError"),
        ("input()", "runtime error: EOFError"),
        ("import sys; sys.exit(0)", "exited: by sys.exit(0)"),
        ("exit()", "exited: by sys.exit(None)"),
        ("import os; os._exit(0)", "exited: with status 0"),
        ("""import os\nfor fd in 1, 3: os.write(fd, b'+["passed", "", 0]\\n')\nos._exit(0)""", "exited"),
        ("import os\nif os.fork(): os.wait(); os._exit(0)", "exited"),
        ("import os; os.kill(os.getpid(), 11)", "killed: by signal 11"),
        *[(f"import os; os.kill(os.getppid(), {n})", "killed: it killed or stopped") for n in (2, 9, 15, 19)],
        ("import os; open(f'/proc/{os.getppid()}/fd/1', 'w')", "runtime error: PermissionError"),
    ],
)
def test_limit_violation_or_exit_fails_only_that_sample(program, reason):
    assert_isolated_failure(program, reason)


@pytest.mark.parametrize("ending", ["", "os.kill(os.getppid(), 9)", "for _ in range(20): linger()"])
def test_forks_are_limited_and_reaped(ending):
    name = uuid.uuid4().hex[:15]
    program = f"""
import os, ctypes, time
ctypes.CDLL(None).prctl(15, b"{name}")
def linger():
    if not os.fork():
        os.setsid(); time.sleep(20); os._exit(0)
linger(); linger(); linger()
{ending}"""
    process_count_check = "import os; assert sum(name.isdigit() for name in os.listdir('/proc')) == 3"
    reason, after = get_reasons(program, process_count_check)
    expected = {"": "None", "os": "killed", "fo": "runtime error: BlockingIOError"}[ending[:2]]
    assert str(reason).startswith(expected)
    assert after is None
    assert not find_processes_by_name(name)


def test_host_files_and_environment_are_inaccessible(tmp_path, monkeypatch):
    (secret := tmp_path / "secret.txt").write_text("swordfish")
    secret.chmod(0o666)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_KEY", "swordfish")
    before = read_directory_files(tmp_path)
    reasons = get_reasons(
        f"open({str(secret)!r}).read()",
        "open('secret.txt').read()",
        f"open({str(secret)!r}, 'w').write('x')",
        f"open({str(tmp_path / 'new')!r}, 'w')",
        f"import os; os.remove({str(secret)!r})",
        "import os; os.environ['MY_KEY']",
        f"open({__file__!r})",
    )
    assert all(reason.startswith(("runtime error: FileNotFoundError", "runtime error: KeyError")) for reason in reasons)
    assert read_directory_files(tmp_path) == before


def test_only_temp_directory_is_writable():
    directories = ["/", "/dev", "/usr/lib", bubblewrap.GUEST_MOUNT_PATH, *bubblewrap.list_package_directories()]
    program = f"import os\nassert all(os.statvfs(folder).f_flag & os.ST_RDONLY for folder in {directories})"
    assert get_reasons(program, "open('mine', 'w').write('x')", "import tempfile; tempfile.mkstemp()") == [None] * 3


def test_loopback_listener_is_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = f"import socket; socket.create_connection({listener.getsockname()}, 1)"
        assert_isolated_failure(program, "runtime error: ConnectionRefusedError")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("change", "unchanged"),
    [
        ("open('left', 'w')", "assert os.listdir() == []"),
        ("os.chmod('.', 0o500)", "open('mine', 'w')"),
        ("import math, builtins; math.pi = 3; builtins.abs = None", "import math; assert abs(math.pi) > 3"),
        ("import resource as r; r.prlimit(os.getppid(), r.RLIMIT_NOFILE, (30, 30))", "[os.pipe() for _ in range(30)]"),
    ],
)
def test_state_does_not_leak_between_samples(change, unchanged):
    assert get_reasons(f"import os\n{change}", f"import os\n{unchanged}") == [None, None]


def test_threads_processes_and_installed_packages_work():
    programs = [
        "import numpy; assert numpy.ones(3) @ numpy.ones(3) == 3",
        "from concurrent.futures import ThreadPoolExecutor as P; assert sum(P(4).map(abs, [-1, 2])) == 3",
        "import multiprocessing\ndef g(x): return x\nassert multiprocessing.Pool(2).map(g, [1]) == [1]",
    ]
    assert get_reasons(*programs, timeout=20, memory_mb=1024, processes=16) == [None] * 3


def test_outcome_cache_hits_until_input_changes(monkeypatch):
    executed_jobs, run = [], worker.SandboxWorker.run
    monkeypatch.setattr(worker.SandboxWorker, "run", lambda self, jobs: executed_jobs.extend(jobs) or run(self, jobs))

    def count_executions(output="x = 1", tests="assert x", **settings):
        executed_jobs.clear()
        et.score([{"tests": tests, "output": output}] * 2, scorers=[et.scorers.get("code", **settings)])
        return len(executed_jobs)

    assert [count_executions(), count_executions(), count_executions("x = 0"), count_executions("x = 0")] == [
        1,
        0,
        1,
        0,
    ]
    assert [
        count_executions(tests="assert x == 1"),
        count_executions(timeout=4),
        count_executions(seed=1),
        count_executions(trusted=True),
    ] == [1] * 4
    monkeypatch.setattr(sys, "version", "another")
    assert count_executions() == 1


def test_unavailable_sandbox_raises_with_warm_cache(tmp_path, monkeypatch):
    assert get_reasons("") == [None]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(et.InputError, match=r"not on PATH.*apt install bubblewrap.*trusted=True"):
        get_reasons("")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(et.InputError, match=r"did not start \(bwrap: No permissions\).*trusted=True"):
        get_reasons("x = 1", "x = 2")


def test_trusted_mode_enforces_limits_without_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    programs = ["open('left', 'w')", "import os; assert not os.listdir()", "import time; time.sleep(8)", ""]
    assert get_reasons(*programs, trusted=True, timeout=0.3) == [
        None,
        None,
        "timeout: it did not finish in 0.3 s",
        None,
    ]


def test_trusted_mode_reports_why_it_cannot_run(tmp_path, monkeypatch):
    from evaltools.sandbox import bubblewrap

    interpreter = bubblewrap.get_base_interpreter()
    monkeypatch.setattr(bubblewrap, "get_base_interpreter", lambda: str(tmp_path / "python"))
    with pytest.raises(et.InputError, match=r"trusted=True .* did not start .*No such file"):
        get_reasons("x = 'no interpreter'", trusted=True)
    program = "import resource; resource.setrlimit = None; from guest.server import serve; serve()"
    (tmp_path / "python").write_text(f"#!/bin/sh\nexec {interpreter} -SPB -c '{program}'")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(et.InputError, match="cannot set the resource limits"):
        get_reasons("x = 'no limits'", trusted=True)
    monkeypatch.delattr(os, "fork")
    for is_trusted in (True, False):
        with pytest.raises(et.InputError, match=r"even with trusted=True.*WSL 2"):
            get_reasons("x = 'no fork'", trusted=is_trusted)


def test_sample_terminates_when_evaluation_is_killed():
    name = uuid.uuid4().hex[:15]
    sample = f"import ctypes, time; ctypes.CDLL(None).prctl(15, b'{name}'); time.sleep(20)"
    code = (
        f"import evaltools as et; et.scorers.get('code', timeout=30)({{'tests': 'assert x'}}, {{'output': {sample!r}}})"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as evaluation:
        while not (process_paths := find_processes_by_name(name)):
            assert evaluation.poll() is None
            time.sleep(0.05)
        pidfd = os.pidfd_open(int(process_paths[0].parent.name))
        evaluation.kill()
    assert select.select([pidfd], [], [], 10)[0]
    os.close(pidfd)
