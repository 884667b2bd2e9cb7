"""Every notebook uses only public names, and runs with its defaults outside the checkout into a page without errors."""

import ast
import json
import os
import pkgutil
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest

import evaltools as et
from tests.conftest import ROOT
from tests.guards.test_docstrings import NAMESPACES
from tests.guards.test_public_names import read_public_names

NOTEBOOKS = sorted(path for path in (ROOT / "notebooks").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
DOCUMENTED_NAMES = {re.sub(r"^et\.", "evaltools.", entry).partition("(")[0] for entry in read_public_names()}
PUBLIC_NAMESPACES = {module.__name__ for module in NAMESPACES}


@pytest.fixture(scope="module")
def pages(request, tmp_path_factory):
    """Starts the selected notebooks two at a time, since each spends part of its time waiting for its kernel."""
    directory = tmp_path_factory.mktemp("pages")
    selected_paths = [item.callspec.params["path"] for item in request.session.items if "pages" in item.fixturenames]
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.chdir(directory)
        yield {path: pool.submit(et.run_notebooks, [(path.stem, {})], directory / path.stem) for path in selected_paths}


@pytest.mark.models
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_exports_page_without_errors(path, pages):
    page = pages[path].result()
    executed = json.loads(page.with_suffix(".executed.ipynb").read_text(encoding="utf-8"))
    outputs = [output for cell in executed["cells"] for output in cell.get("outputs", [])]
    assert outputs
    assert [output for output in outputs if output["output_type"] == "error" or output.get("name") == "stderr"] == []
    html = page.read_text(encoding="utf-8")
    assert not re.search(r"Traceback \(|Warning:|widget-view|VBox\(|vega-embed|(src|href)=\"https?://cdn", html)
    assert html.count("<script") == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_committed_without_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("parameters" in cell["metadata"].get("tags", []) for cell in cells) == 1


def list_code_sources(path):
    """Return the source of each code cell and of each exercise solution."""
    sources = []
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        sources += [source] if cell["cell_type"] == "code" else re.findall(r"(?s)```python\n(.*?)```", source)
    return sources


def find_private_names(source):
    """Return the names in `source` that are imported or reached from evaltools and are not public."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            names.add(re.sub(r"^et\.", "evaltools.", ast.unparse(node)))
    return {name for name in names if "._" in name or (re.fullmatch(r"evaltools[\w.]+", name) and not is_public(name))}


def is_public(name):
    """Return whether `name` is documented, is exported by a public module, or is an attribute of such a name."""
    parent, _, attribute = name.rpartition(".")
    if any(f"{documented}.".startswith(f"{name}.") for documented in DOCUMENTED_NAMES):
        return True
    if not is_public(parent):
        return False
    owner = pkgutil.resolve_name(parent)
    if not isinstance(owner, ModuleType):
        return hasattr(owner, attribute)
    return (parent in PUBLIC_NAMESPACES) and attribute in owner.__all__


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_uses_only_public_names(path):
    assert find_private_names("\n".join(list_code_sources(path))) == set()


@pytest.mark.parametrize(
    "source",
    [
        "et.views.blocks.Table",
        "et.views.cases.CaseBlock",
        "from evaltools.scoring.pipeline import score",
        "import evaltools.tables.loaders",
        "scored._render_page()",
    ],
)
def test_find_private_names_detects_internal_name(source):
    assert find_private_names(source)


def test_run_score_and_flips_work_with_papermill_cli(tmp_path):
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}  # noqa: PTH120

    def run_papermill(name, *parameters, expected_code=0):
        command = [
            sys.executable,
            "-m",
            "papermill",
            ROOT / "notebooks" / f"{name}.ipynb",
            f"{name}.ipynb",
            *parameters,
        ]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == expected_code, result.stderr
        return result.stderr

    stderr = run_papermill("flips", "-p", "canddiate", "mine", expected_code=1)
    assert stderr.split('"In [3]":')[-1].strip().startswith('InputError: unknown parameter "canddiate"; did you mean')
    run_papermill("run", "-p", "to", "mine", "-p", "limit", "20")
    run_papermill("score", "-p", "run", "mine")
    run_papermill("flips", "-p", "baseline", "mine", "-p", "candidate", "mine", "-p", "by", "topic")
    assert et.load(tmp_path / "mine").report["cases"] == 20
    assert "INCONCLUSIVE" in (tmp_path / "flips.ipynb").read_text(encoding="utf-8")
