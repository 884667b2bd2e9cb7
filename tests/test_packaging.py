"""The wheel carries all that the main job needs, and the lock covers what is declared."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from tests.conftest import ROOT


def test_requirements_accept_colab_versions():
    import tomllib
    from pathlib import Path

    from packaging.requirements import Requirement

    root = Path(__file__).parents[1]
    versions = dict(line.split("==") for line in (root / "tests/colab-requirements.txt").read_text().splitlines()[1:])
    requirements = map(Requirement, tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"])
    is_accepted = {item.name: versions[item.name] in item.specifier for item in requirements if item.name in versions}
    assert is_accepted and all(is_accepted.values()), is_accepted


def test_wheel_runs_the_main_job_in_an_empty_directory(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "work").mkdir()

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path / "work", env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    home = python("-c", "import evaltools as et; print(et.example.HOME)").strip()
    assert home == str(tmp_path / "site" / "evaltools" / "bundled")
    next_steps = re.findall(r"(?m)^  evaltools (.*)", python("-m", "evaltools", "init"))
    captured = [python("-m", "evaltools", *step.split()) for step in next_steps]
    page = Path(captured[-1].splitlines()[-1])
    assert "Regressions (" in page.read_text(encoding="utf-8")
    assert page.stat().st_size < 1_500_000
    assert (tmp_path / "work" / "notebooks" / "flips.ipynb").exists()


def test_every_dependency_is_locked():
    def name(requirement):
        return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [
        *project["dependencies"],
        *(item for extra in project["optional-dependencies"].values() for item in extra),
    ]
    assert set(map(name, declared)) <= set(map(name, (ROOT / "requirements.lock").read_text().splitlines()))
