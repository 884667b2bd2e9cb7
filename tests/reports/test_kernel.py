import subprocess
import sys

import nbformat
import psutil
import pytest

import evaltools as et
from evaltools.cli import main
from evaltools.reports import progress
from tests.makers import make_scored_pair


def run_python(source, working_directory=None):
    process = subprocess.run([sys.executable, "-c", source], cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources]), path)
    return path


def test_deferred_grammar_is_imported_by_the_first_iri_check():
    output = run_python("""
import sys
from evaltools.reports.deferred_grammar import import_jsonschema
import_jsonschema()
import altair, jsonschema, nbformat
print("rfc3987_syntax" in sys.modules)
print([jsonschema.FormatChecker().conforms(text, "iri") for text in ("https://example.org/é", "no scheme")])
print(hasattr(sys.modules["rfc3987_syntax"], "__file__"))
""")
    assert output.splitlines() == ["False", "[True, False]", "True"]


def test_python_api_leaves_the_calling_process_unchanged(tmp_path):
    make_scored_pair(1, 0, 0, 0)[0].save(tmp_path / "run")
    source = """
import gc, sys
import evaltools as et
threshold = gc.get_threshold()
et.report("run")
print(gc.get_threshold() == threshold, "evaltools.reports.deferred_grammar" in sys.modules)
"""
    assert run_python(source, tmp_path).split() == ["True", "False"]


def test_preloading_imports_existing_modules():
    # IPython would discard an error in this function, which only makes the report slower.
    output = run_python("""
import gc, sys
from evaltools.reports import kernel_startup
kernel_startup.import_jsonschema()
kernel_startup.preload_report_modules()
print("altair" in sys.modules, gc.isenabled())
""")
    assert output.split() == ["True", "True"]


@pytest.mark.parametrize("arguments", [["missing"], ["run", "-p", "by=missing"], ["run"]])
def test_report_leaves_no_kernel_process(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    make_scored_pair(1, 0, 0, 0)[0].save("run")
    original_children = set(psutil.Process().children())
    assert main(["report", *arguments]) == (0 if arguments == ["run"] else 2)
    assert set(psutil.Process().children()) <= original_children


def test_user_notebook_runs_in_its_directory_and_shuts_down_gracefully(tmp_path):
    source = "import atexit, pathlib\n_ = atexit.register(pathlib.Path('exited.txt').write_text, 'yes')"
    et.run_notebooks([(write_notebook(tmp_path / "mine.ipynb", source), {})], tmp_path / "pages")
    assert (tmp_path / "exited.txt").read_text() == "yes"


def test_kernel_crash_aborts_the_report(tmp_path):
    notebook_path = write_notebook(tmp_path / "mine.ipynb", "import os\nos._exit(1)")
    with pytest.raises(et.RunAborted, match="mine did not finish"):
        et.run_notebooks([(notebook_path, {})], tmp_path / "pages")
    assert not (tmp_path / "pages").exists()


def test_progress_advances_through_every_step(tmp_path, monkeypatch):
    totals, completed_steps = [], []

    def record_progress(steps, total, title):
        totals.append(total)
        for step in steps:
            completed_steps.append(step)
            yield step

    monkeypatch.setattr(progress, "track_progress", record_progress)
    for name, scored in zip(("baseline", "candidate"), make_scored_pair(3, 1, 1, 1), strict=True):
        scored.save(tmp_path / name)
    page_path = et.report(tmp_path / "candidate", tmp_path / "baseline")
    cell_count = len(nbformat.read(page_path.with_name("report.executed.ipynb"), 4).cells)
    assert totals == [len(completed_steps)] and totals[0] > cell_count


def test_progress_inside_the_kernel_is_absent_from_the_page(tmp_path):
    source = """
import time
from evaltools import progress
progress.DELAY_SECONDS = 0
with progress.show_progress("Slow step"):
    time.sleep(0.6)
"""
    pages = [
        et.run_notebooks([(write_notebook(tmp_path / "mine.ipynb", cell_source), {})], tmp_path / name).read_text()
        for name, cell_source in (("with-progress", source), ("without-progress", "pass"))
    ]
    assert pages[0] == pages[1]


def test_interrupt_during_a_cell_prints_one_line(tmp_path):
    source = "import os, signal, time\nos.kill(os.getppid(), signal.SIGINT)\ntime.sleep(100)"
    write_notebook(tmp_path / "mine.ipynb", source)
    # A process that a shell started in the background inherits an ignored SIGINT.
    program = """
import signal, sys
from evaltools.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(["report", "--notebook", "mine.ipynb"]))
"""
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (process.returncode, process.stderr) == (1, "evaltools: interrupted\n")
