import pkgutil
import subprocess
import sys

import evaltools as et
from evaltools.scorers.registry import get_builtin_scorers, load_scorer_classes


def test_every_scorer_class_is_registered():
    module_names = [module.name for module in pkgutil.walk_packages(et.scorers.__path__, "evaltools.scorers.")]
    declared = {}
    for name in module_names:
        declared |= load_scorer_classes(name.removeprefix("evaltools.scorers."))
    del declared["function"]
    assert declared == dict(get_builtin_scorers())


def test_scoring_and_gating_import_only_what_they_use():
    script = """
import sys
import evaltools as et
scored = et.score([{"must_contain": "yes", "output": "Yes."}], scorers=["contains"])
et.gate(et.compare(scored, scored), et.project().policy)
print(*sys.modules)
"""
    modules = set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout.decode().split()
    )
    assert "evaltools.scorers.matching" in modules
    assert not modules & {"evaltools.scorers.math", "evaltools.systems", "evaltools.models", "evaltools.judges.base"}
