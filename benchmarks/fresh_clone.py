"""`make report` in a fresh clone with empty package caches, against the same command at a commit that used only pip.

    python benchmarks/fresh_clone.py [--pip]    # --pip also times `make report UV=`

It clones HEAD, so it ignores uncommitted changes. Both times include the downloads, and so depend on the network.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_speed_ratio

REPOSITORY = Path(__file__).parents[1]
PIP_ONLY_COMMIT = "fc8ed08"


def measure_make_report(commit, *variables):
    with tempfile.TemporaryDirectory() as directory:
        clone_directory = Path(directory, "clone")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", REPOSITORY, clone_directory], check=True)
        subprocess.run(["git", "checkout", "--quiet", "--detach", commit], cwd=clone_directory, check=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTHONPATH"))}
        environment |= {"PIP_CACHE_DIR": f"{directory}/pip-cache", "UV_CACHE_DIR": f"{directory}/uv-cache"}
        start = time.perf_counter()
        output = subprocess.check_output(
            ["make", "report", *variables], cwd=clone_directory, env=environment, text=True
        )
        seconds = time.perf_counter() - start
        assert "Regressions (" in Path(output.splitlines()[-1]).read_text(encoding="utf-8")
        return seconds


if __name__ == "__main__":
    seconds_by_job = {"`make report` in a fresh clone": measure_make_report("HEAD")}
    if "--pip" in sys.argv:
        seconds_by_job["`make report UV=` in a fresh clone"] = measure_make_report("HEAD", "UV=")
    pip_seconds = measure_make_report(PIP_ONLY_COMMIT)
    for job, seconds in seconds_by_job.items():
        print_speed_ratio(job, seconds, f"pip, at {PIP_ONLY_COMMIT}", pip_seconds)
