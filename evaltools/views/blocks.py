"""A page is a list of blocks, and each block renders as HTML, terminal text and Markdown.

Blocks take plain strings and escape them, so a view never handles markup. Numbers are formatted by
`evaltools.text.figures`. Case lists are in `cases.py`, and the chart theme is in `charts.py`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from markupsafe import Markup

from evaltools.text.figures import MISSING_VALUE_TEXT
from evaltools.views.escaping import collapse_to_line, escape_markdown
from evaltools.views.templating import render_macro, render_stylesheet

__all__ = ["Banner", "Page"]

Tone = Literal["good", "bad", "unsure", "plain"]
Tile = tuple[str, str, str]
"""A metric's label, its value, and a detail such as its n and interval."""

CHART_FILTER_PREFIX = "case-filter:"
"""Starts a chart mark's `description` that is a URL fragment, which a click applies in an exported page."""
_NUMERIC_CELL_PATTERN = re.compile(rf"{MISSING_VALUE_TEXT}?|[-+<>$]?\d([-+<>\d.,%e() /]|to|of|s\b)*")


class Block(Protocol):
    """An element of a page. The result of `to_html` is escaped unless it is `Markup`."""

    def to_html(self) -> str: ...
    def to_text(self) -> str: ...
    def to_markdown(self) -> str: ...


class Page:
    """A sequence of blocks that displays as HTML in Jupyter and as text in a terminal.

    Parameters
    ----------
    *blocks : Block, Page or None
        The content, in order. Pages are flattened, and None is skipped.

    Examples
    --------
    >>> Page(Banner("Note", "These votes are simulated."), None)
    NOTE: These votes are simulated.
    """

    def __init__(self, *blocks: Block | None) -> None:
        self.blocks: list[Block] = []
        for block in filter(None, blocks):
            self.blocks += block.blocks if isinstance(block, Page) else [block]

    def to_html(self) -> str:
        """Return the page as HTML, with its stylesheet."""
        return str(render_macro("blocks.page", render_stylesheet(), self.blocks))

    def to_text(self) -> str:
        """Return the page as terminal text, without notes, charts and collapsed sections."""
        return "\n\n".join(filter(None, (block.to_text() for block in self.blocks)))

    def to_markdown(self) -> str:
        """Return the page as GitHub-flavored Markdown, without charts."""
        return "\n\n".join(filter(None, (block.to_markdown() for block in self.blocks)))

    _repr_html_ = to_html
    __repr__ = to_text


@dataclass(frozen=True)
class Heading:
    title: str
    level: Literal[2, 3] = 2

    def to_html(self) -> Markup:
        return render_macro("blocks.heading", self.title, self.level)

    def to_text(self) -> str:
        return collapse_to_line(self.title)

    def to_markdown(self) -> str:
        return f"{'#' * (self.level + 1)} {escape_markdown(self.title)}"


@dataclass(frozen=True)
class Text:
    """A paragraph in which backticks delimit code. A note explains a method, and is omitted from terminal text."""

    content: str
    is_note: bool = False

    def to_html(self) -> Markup:
        return render_macro("blocks.paragraph", self.content, self.is_note)

    def to_text(self) -> str:
        return "" if self.is_note else collapse_to_line(self.content)

    def to_markdown(self) -> str:
        return escape_markdown(self.content)


@dataclass(frozen=True)
class Banner:
    """A highlighted finding, for use in a `Page`.

    Parameters
    ----------
    title : str
        A short label, displayed in capitals. It may be empty.
    message : str
        The finding, as one sentence of plain text.
    tone : {"plain", "good", "bad", "unsure"}, default "plain"
        Selects the color.
    """

    title: str
    message: str
    tone: Tone = "plain"

    def to_html(self) -> Markup:
        return render_macro("blocks.banner", self.title, self.message, self.tone)

    def to_text(self) -> str:
        return collapse_to_line(f"{self.title.upper()}: {self.message}" if self.title else self.message)

    def to_markdown(self) -> str:
        return (f"**{escape_markdown(self.title.upper())}:** " if self.title else "") + escape_markdown(self.message)


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]

    def to_html(self) -> Markup:
        return render_macro("blocks.bullets", self.items)

    def to_text(self) -> str:
        return "\n".join(f"- {collapse_to_line(item)}" for item in self.items)

    def to_markdown(self) -> str:
        return "\n".join(f"- {escape_markdown(item)}" for item in self.items)


@dataclass(frozen=True)
class Tiles:
    """Headline metrics, side by side."""

    tiles: Sequence[Tile]

    def to_html(self) -> Markup:
        return render_macro("blocks.tiles", self.tiles)

    def _to_bullets(self) -> Bullets:
        return Bullets(
            [f"{label}: {value}" + (f" ({detail})" if detail else "") for label, value, detail in self.tiles]
        )

    def to_text(self) -> str:
        return self._to_bullets().to_text()

    def to_markdown(self) -> str:
        return self._to_bullets().to_markdown()


@dataclass(frozen=True)
class Badge:
    """A highlighted label, in a table cell or beside a case id. In a cell, `case_filter` selects its cases."""

    label: str
    tone: Tone
    case_filter: str = ""

    def __str__(self) -> str:
        return self.label


class BarGeometry(NamedTuple):
    """The inline styles of the parts of an `IntervalBar`. `zero` is None if the scale has no negative values."""

    interval: str
    point: str
    zero: str | None


@dataclass(frozen=True)
class IntervalBar:
    """A table cell that plots a value and its interval on `scale`. Its column appears only in HTML."""

    value: float | None
    low: float | None
    high: float | None
    scale: tuple[float, float] = (0, 1)
    tone: Tone = "good"

    @property
    def geometry(self) -> BarGeometry:
        start, end = self.scale
        value, percentages = self.value or 0, []
        for x in (value, self.low, self.high, 0):
            position = ((value if x is None else x) - start) / (end - start)
            percentages.append(100 if position > 1 else 100 * position if position > 0 else 0)
        point, low, high, zero = percentages
        return BarGeometry(
            f"left:{low:.1f}%;width:{high - low:.1f}%", f"left:{point:.1f}%", f"left:{zero:.1f}%" if start < 0 else None
        )


Cell = str | Badge | IntervalBar


def _classify_column(cells: Sequence[Cell]) -> str:
    """Return the CSS class of a table column."""
    if IntervalBar in map(type, cells):
        return "graphic"
    texts = set(map(str, cells))
    if all(map(_NUMERIC_CELL_PATTERN.fullmatch, texts)):
        return "numeric"
    return "long" if max(map(len, texts)) > 32 else "short"


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header. Numeric columns are right-aligned, and a table without rows renders nothing.

    `case_filters` has a URL fragment for each row, which a click on the row applies in an exported page.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    case_filters: Sequence[str] = ()

    def _classify_columns(self) -> list[str]:
        return [_classify_column(cells) for _, *cells in zip(self.header, *self.rows, strict=True)]

    def to_html(self) -> Markup:
        return render_macro("blocks.table", self.header, self.rows, self._classify_columns(), self.case_filters)

    def _list_text_columns(self) -> list[tuple[bool, list[str]]]:
        """Return, for each column that is not graphic, whether it is numeric, and its header and cells as text."""
        columns = zip(self._classify_columns(), zip(self.header, *self.rows, strict=True), strict=True)
        return [
            (css_class == "numeric", [collapse_to_line(cell) for cell in cells])
            for css_class, cells in columns
            if css_class != "graphic"
        ]

    def to_text(self) -> str:
        columns = []
        for is_numeric, cells in self._list_text_columns():
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if is_numeric else cell.ljust(width) for cell in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)) if self.rows else ""

    def to_markdown(self) -> str:
        columns = [
            [escape_markdown(title), "--:" if is_numeric else ":--", *map(escape_markdown, cells)]
            for is_numeric, (title, *cells) in self._list_text_columns()
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)) if self.rows else ""


@dataclass(frozen=True)
class ChartBlock:
    """An Altair chart, rendered as SVG so that it needs no network. `build_chart` is called only for HTML."""

    build_chart: Callable[[], Any]
    description: str

    def to_html(self) -> Markup:
        import vl_convert

        svg = vl_convert.vegalite_to_svg(self.build_chart().to_dict(validate=False), allowed_base_urls=[])
        svg = re.sub(f'<(path|text) aria-label="{CHART_FILTER_PREFIX}', r'<\1 data-filter="', svg)
        return render_macro("blocks.figure", Markup(svg), self.description)

    def to_text(self) -> str:
        return ""

    to_markdown = to_text


@dataclass(frozen=True)
class Collapsible:
    """A section that expands on a click, and is omitted from terminal text."""

    summary: str
    content: Page

    def to_html(self) -> Markup:
        return render_macro("blocks.collapsible", self.summary, self.content.blocks)

    def to_text(self) -> str:
        return ""

    def to_markdown(self) -> str:
        return str(render_macro("markdown.collapsible", self.summary, Markup(self.content.to_markdown())))
