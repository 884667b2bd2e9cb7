"""A JupyterLab server on loopback, and a browser page with one notebook open."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect

TIMEOUT_MS = 120_000
ROOT = Path(__file__).parents[2]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def serve_jupyterlab(root_directory):
    """Serve `root_directory / "work"`, and yield the URL and token. No user setting is read or written."""
    work_directory, token = root_directory / "work", secrets.token_hex(16)
    work_directory.mkdir(exist_ok=True)
    kernel = {"argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "language": "python"}
    files = {f"settings/@jupyterlab/{name}.jupyterlab-settings": values for name, values in SETTINGS.items()}
    for name, values in (files | {"data/kernels/python3/kernel.json": kernel | {"display_name": "Python"}}).items():
        (root_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (root_directory / name).write_text(json.dumps(values))
    directory_by_variable = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    env = os.environ | {
        name: str(root_directory / subdirectory) for name, subdirectory in directory_by_variable.items()
    }
    python_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env |= {"JUPYTER_TOKEN": token, "JUPYTER_PREFER_ENV_PATH": "0", "PYTHONPATH": python_path}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
        "--ServerApp.terminals_enabled=False",
        "--LanguageServerManager.autodetect=False",
    ]
    with (root_directory / "server.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        process = subprocess.Popen(command, cwd=work_directory, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while "is running at" not in (log_text := (root_directory / "server.log").read_text()):
            assert process.poll() is None and time.monotonic() < deadline, log_text
            time.sleep(0.2)
        yield json.loads(next((root_directory / "runtime").glob("jpserver-*.json")).read_text())["url"], token
    finally:
        process.terminate()
        process.wait(60)


class Notebook:
    """`cells` maps a name to each cell's source.

    Requests for any other host are aborted, and recorded in `external_requests`.
    """

    def __init__(self, browser, url, token, work_directory, cells):
        self.work_directory, self.names, self.external_requests = work_directory, list(cells), []
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells.values()])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python", "language": "python"}
        nbformat.write(notebook, work_directory / "test.ipynb")
        expect.set_options(timeout=TIMEOUT_MS / 2)
        self.page = browser.new_context(viewport={"width": 1300, "height": 1200}).new_page()
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.route(lambda address: urlsplit(address).netloc != urlsplit(url).netloc, self._abort_request)
        self.page.goto(f"{url}lab/tree/test.ipynb?token={token}")
        self._wait_until_idle()
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def _abort_request(self, route):
        self.external_requests.append(route.request.url)
        route.abort()

    def _wait_until_idle(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )

    def start_cell(self, name, source=None):
        """Start the cell `name`, with `source` as its new source if given, and return its output area."""
        index = self.names.index(name)
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = index;
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
                window.execution = jupyterapp.commands.execute("notebook:run-cell");
            }""",
            [index, source],
        )
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def run_cell(self, name, source=None):
        """Run a cell as `start_cell` does, and require that it finishes without an error."""
        output = self.start_cell(name, source)
        self.page.evaluate("window.execution")
        error_outputs = output.locator("[data-mime-type$=stderr], [data-mime-type$=error]")
        assert not error_outputs.count(), error_outputs.all_inner_texts()
        return output

    def run_sources(self, sources, stop_after):
        """Run `sources` in the cell `notebook`, up to the first that contains `stop_after`, and return its output."""
        last_index = next(index for index, source in enumerate(sources) if stop_after in source)
        return [self.run_cell("notebook", source) for source in sources[: last_index + 1]][-1]

    def evaluate_expression(self, expression):
        """Return the value of `expression` in the kernel, after it has handled all earlier messages."""
        output = self.run_cell("expression", f"import json; print(json.dumps({expression}))")
        return json.loads(output.locator("pre").inner_text())

    def get_cells(self):
        return self.page.evaluate(
            "jupyterapp.shell.currentWidget.content.widgets.map(c => [c.model.type, c.model.sharedModel.getSource()])"
        )

    def interrupt_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()")

    def shut_down_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self._wait_until_idle()

    def set_theme(self, scheme):
        self.page.emulate_media(color_scheme=scheme)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", str(scheme == "light").lower())
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
