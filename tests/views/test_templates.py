"""Every block escapes its text, and the word diff preserves it."""

import inspect
import re
from html.parser import HTMLParser
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.views.blocks import Badge, Banner, Bullets, Collapsible, Heading, IntervalBar, Page, Table, Text, Tiles
from evaltools.views.cases import CaseBlock, CaseListBlock, Field, OutputPanel, split_diff_segments
from evaltools.views.widgets.annotator import AnnotationItem
from tests.guards.test_docstrings import find_described_names, list_parameter_names
from tests.guards.test_public_names import read_public_names

PACKAGE_DIRECTORY = Path(et.__file__).parent
PAYLOAD = """<img src=x onerror="a('b')"> &amp; {{ 7*7 }}"""
PUBLIC_VIEW_NAMES = {entry.partition("(")[0].split(".", 2)[2] for entry in read_public_names() if ".views." in entry}


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page.to_html())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


def make_blocks(text):
    """Return each type of block with `text` in every position, and the number of times that it displays `text`."""
    badge, field, panel = Badge(text, "bad"), Field(text, text), OutputPanel(text, text, text, "bad")
    return [
        (Heading(text), 1),
        (Text(f"{text}`{text}`"), 2),
        (Banner(text, text), 2),
        (Bullets([text]), 1),
        (Tiles([(text, text, text)]), 3),
        (Table([text, text, ""], [[text, badge, IntervalBar(0.5, 0.4, 0.6)]]), 4),
        (Collapsible(text, Page(Text(text))), 2),
        (CaseListBlock([CaseBlock(text, [badge], [field], [panel, panel])], 2, text), 12),
        (AnnotationItem("key", [field], [field]), 4),
    ]


@pytest.mark.parametrize("index", range(len(make_blocks(""))))
def test_block_displays_markup_as_text(index):
    (block, expected_count), (plain_block, _) = make_blocks(PAYLOAD)[index], make_blocks("plain")[index]
    page = ParsedPage(Page(block))
    assert page.tags == ParsedPage(Page(plain_block)).tags
    assert "".join(page.texts).count(PAYLOAD) == expected_count


def test_control_characters_are_displayed_as_escapes():
    assert ParsedPage(Page(Text("a\x1b[2J\ud800\r\nb"))).texts[-1] == "a\\x1b[2J\\ud800\nb"


def test_markdown_collapsible_escapes_summary_and_content_once():
    markdown = Collapsible("<a>", Page(Text("<b>"))).to_markdown()
    assert markdown == "<details><summary>&lt;a&gt;</summary>\n\n&lt;b&gt;\n\n</details>"


def test_diff_merges_adjacent_changed_words():
    assert split_diff_segments(["You have 30 full days.", "You have two short days."]) == [
        ["You have ", "30 full", " days."],
        ["You have ", "two short", " days."],
    ]


@given(st.lists(st.text("ab 退\n.", max_size=20), min_size=1, max_size=3))
def test_diff_segments_concatenate_to_outputs(outputs):
    segments_by_output = split_diff_segments(outputs)
    assert ["".join(segments) for segments in segments_by_output] == outputs
    assert all(len(segments) % 2 == 1 for segments in segments_by_output)


def test_python_source_contains_no_html():
    paths = [path for name in ("views", "reports") for path in (PACKAGE_DIRECTORY / name).rglob("*.py")]
    assert paths
    assert [path.name for path in paths if re.search(r"</\w+>|<\w+ \w+=", path.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("name", sorted(PUBLIC_VIEW_NAMES))
def test_public_view_is_exported_and_documents_every_parameter(name):
    module_name, attribute = name.split(".")
    module = import_module(f"evaltools.views.{module_name}")
    assert {f"{module_name}.{export}" for export in module.__all__} <= PUBLIC_VIEW_NAMES
    assert attribute in module.__all__
    view = getattr(module, attribute)
    assert inspect.getdoc(view)
    assert set(list_parameter_names(view)) <= find_described_names(view)
