import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    """Results cached by an earlier version of the code must not pass for this one's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALTOOLS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    """Other people's outputs and labels, kept outside the repository."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def bubblewrap():
    from evaltools import InputError, sandbox

    try:
        sandbox.require()
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def sandbox(bubblewrap, monkeypatch, tmp_path_factory):
    """A working sandbox, and an empty cache so that every answer really runs."""
    monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def chromium():
    """A real browser. It is closed after each module, since Playwright keeps an event loop running."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH; install it or set CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
