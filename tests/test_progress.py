import io
import os
import pty
import subprocess
import sys
import termios
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient

import evaltools as et

SCRIPT = """
import time
from evaltools import progress

progress.DELAY_SECONDS = 0.3
with progress.show_progress("Waiting"):
    time.sleep(1)
    for _ in progress.track_progress(range(10), 10, "Counting \\x1b[2J"):
        time.sleep(0.15)
progress.DELAY_SECONDS = 60
with progress.show_progress("Brief"):
    list(progress.track_progress(range(10), 10, "Brief"))
"""


FAILING_SCRIPT = """
import time
from evaltools import progress

progress.DELAY_SECONDS = 0.2
with progress.show_progress("Waiting"):
    steps = iter(progress.track_progress(range(10), 10, "Counting"))
    for index in steps:
        time.sleep(0.15)
        if index == 5:
            raise {error_name}
"""


def run_in_terminal(script, column_count=0):
    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, (24, column_count))
    subprocess.run([sys.executable, "-c", script], stderr=secondary, check=True)
    os.write(secondary, b"\0")
    data = b""
    while not data.endswith(b"\0"):
        data += os.read(primary, 1 << 16)
    os.close(primary)
    os.close(secondary)
    return data[:-1].decode()


def test_terminal_shows_the_innermost_long_task_and_erases_it():
    text = run_in_terminal(SCRIPT)
    assert text.index("\rWaiting: 00:0") < text.index("\rCounting") < text.index("%|")
    assert "Brief" not in text and "\x1b" not in text and "\n" not in text
    assert text.endswith("\r") and not text.split("\r")[-2].strip()


def test_abandoned_iteration_is_not_shown_later():
    script = """
import time
from evaltools import progress

progress.DELAY_SECONDS = 0.2
abandoned = iter(progress.track_progress(range(10), 10, "Abandoned"))
next(abandoned)
time.sleep(0.5)
with progress.show_progress("Later"):
    time.sleep(1)
"""
    text = run_in_terminal(script)
    assert "Later" in text and "Abandoned" not in text


def test_nothing_is_written_to_a_pipe():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    assert process.stdout == process.stderr == b""


def test_notebook_shows_progress_and_saves_none_of_it():
    texts = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, cell, cell_index):
            texts.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, cell, cell_index)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SCRIPT)])
    RecordingClient(notebook).execute()
    assert any(text.startswith("Waiting: ") for text in texts) and any("%|" in text for text in texts)
    assert [output["data"]["text/plain"] for output in notebook.cells[0].outputs] == [""]


@pytest.mark.parametrize("error_name", ["ValueError", "KeyboardInterrupt"])
def test_terminal_line_is_erased_before_an_error_message(error_name):
    script = FAILING_SCRIPT.format(error_name=error_name)
    handler = "except BaseException: sys.stderr.write('failed')"
    text = run_in_terminal(f"import sys\ntry:{textwrap.indent(script, '    ')}{handler}")
    *_, last_line, message = text.split("\r")
    assert "Counting" in text and not last_line.strip() and message == "failed"


def test_progress_after_a_failed_cell_is_shown_in_its_own_cell():
    sources = [FAILING_SCRIPT.format(error_name="KeyboardInterrupt"), SCRIPT]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, allow_errors=True).execute()
    for cell in notebook.cells:
        assert [output["data"]["text/plain"] for output in cell.outputs if "data" in output] == [""]


def test_line_fits_the_terminal_of_stderr():
    assert max(map(len, run_in_terminal(SCRIPT, column_count=20).split("\r"))) == 19


def test_elapsed_time_is_shown_after_an_underestimated_total():
    script = SCRIPT.replace("range(10), 10", "range(10), 3")
    assert "\rCounting  [2J: 00:0" in run_in_terminal(script)


def test_closed_terminal_does_not_fail_the_work():
    primary, secondary = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-uc", f"{SCRIPT}print('done')"], stdout=subprocess.PIPE, stderr=secondary
    )
    os.close(secondary)
    os.read(primary, 1)
    os.close(primary)
    assert process.communicate()[0] == b"done\n"


@pytest.mark.parametrize("stream", [None, object(), io.StringIO()], ids=["none", "no_isatty", "closed"])
def test_replaced_stderr_does_not_fail_the_work(monkeypatch, stream):
    if isinstance(stream, io.StringIO):
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    assert et.read_cases([{"input": "Capital of France?"}]).height == 1
