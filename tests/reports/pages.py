"""Opening an exported page in a browser, and reading its case list."""

import csv
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from markupsafe import Markup

from evaltools.reports import case_list, embedding
from evaltools.reports.export import render_html_document
from evaltools.views import case_filters


def require_program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


@contextmanager
def open_report(browser, path, fragment="", has_case_list=True, **context_options):
    """Yield a page that is offline. On exit, assert that it made no request and logged no error."""
    with browser.new_context(offline=True, **context_options) as context:
        page, problems = context.new_page(), []
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(path.as_uri() + fragment)
        if has_case_list:
            page.wait_for_selector(".case-list[data-loaded]")
        yield page
        assert problems == []


def wait_for_case_list(page):
    page.wait_for_selector(".case-list[aria-busy=false]")


def set_fragment(page, fragment):
    """Navigate to `fragment`, as a reader who edits the address does, and wait for the list."""
    page.evaluate(
        "fragment => new Promise(resolve => { addEventListener('hashchange', resolve); location.hash = fragment; })",
        fragment,
    )
    wait_for_case_list(page)


def get_listed_ids(page):
    """Return the id of every card in the list, after showing all of them."""
    wait_for_case_list(page)
    more_button = page.locator("[data-part=more]")
    while more_button.is_visible():
        card_count = page.locator("[data-part=cards] > .case").count()
        more_button.click()
        page.locator("[data-part=cards] > .case").nth(card_count).wait_for()
    return page.locator("[data-part=cards] > .case > summary > b").all_text_contents()


def download_csv(page):
    wait_for_case_list(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def export_views(path, *views, href_by_filename=None):
    """Write the page that a notebook with `views` would export, without starting a kernel."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(case_filters, "_recorded_sources", [])
        sections = [Markup(view._repr_html_()) for view in views]
        if data := case_list.build_case_list_data(case_filters.record_case_sources()):
            sections.append(embedding.render_case_list(data, href_by_filename or {}))
    path.write_bytes(render_html_document("Test", sections))
    return path
