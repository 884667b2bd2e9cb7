"""kill -9 at each step of a save, a promotion and a report."""

import shutil
import signal
import subprocess
import sys

import pytest

import evaltools as et
from tests.makers import make_scored_pair

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")

# The job runs once, and its directory is copied just before each file operation. A copy is exactly what a kill
# at that moment would leave, since no clean-up has touched it. At the last operation the process is really killed.
JOB = """
import os, shutil, signal, sys
import evaltools as et

directory, copies, last = sys.argv[1], sys.argv[2], sys.argv[3]
os.chdir(directory)
steps, copying = 0, False

def copy_before_write(event, arguments):
    global steps, copying
    writes = event in ("os.rename", "os.mkdir", "os.remove") or (event == "open" and "w" in str(arguments[1]))
    if writes and not copying and os.path.abspath(str(arguments[0])).startswith(directory):
        steps, copying = steps + 1, True
        shutil.copytree(directory, f"{copies}/{steps}")
        copying = False
        if event == "os.rename" and str(arguments[1]).endswith(last):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(copy_before_write)
et.score("new", add="regex(pattern='y')").save()
et.promote("new", "second")
et.report("new/v1", "old", parameters={"most": 1})
"""


def test_kill_at_any_write_preserves_versions_and_allows_retry(tmp_path):
    project, (baseline, candidate) = tmp_path / "project", make_scored_pair(3, 1, 1, 0)
    baseline.save(project / "old"), candidate.save(project / "new")
    et.promote(baseline, "first", folder=project / "baselines")
    process = subprocess.run([sys.executable, "-c", JOB, project, tmp_path / "copies", "report.html"], check=False)
    assert process.returncode == -signal.SIGKILL
    states = [shutil.copytree(project, tmp_path / "killed"), *(tmp_path / "copies").iterdir()]
    assert len(states) > 50
    for state in states:
        assert et.load(state / "new" / "v1").report == candidate.report
        assert et.verify(state / "new") and et.verify(et.baselines(state / "baselines").current)
        assert not list(state.glob("new/v*/against-*"))
    for state in states[::7]:
        assert et.score(state / "new", add="regex(pattern='y')").save().name == "v2"
        assert et.verify(et.promote(state / "new", "again", folder=state / "baselines"))
