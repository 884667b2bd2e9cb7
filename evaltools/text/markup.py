"""Markdown, HTML, LaTeX, JSON escapes and invisible characters as plain text.

Only markup is removed: line breaks, list markers, case and punctuation are kept, and so is the content of code.
"""

import html
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyromark

from evaltools.text.latex import convert_latex
from evaltools.text.pipeline import Apply, Pipeline, apply_to_masked_rows, find_non_ascii_rows, is_small_column

_INVISIBLE = (
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e01ef]"
)
_MARKDOWN_HINT = r"[*`]|\]\(|(?:^|[^0-9A-Za-z])_|(?:^|\n) {0,3}[#>]|~~~"
_MARKUP_HINT = rf"{_MARKDOWN_HINT}|\\|<[!/A-Za-z]|&[#0-9A-Za-z]+;|\$[^$]*\$|[_^]\{{|\{{,\}}|{_INVISIBLE}"
"""Matches every text that `convert_to_plain_text` changes."""
_INVISIBLE_CHARACTER = re.compile(_INVISIBLE)
_MARKUP_CHARACTER = re.compile(r"[*`\]_#>~\\<&${]")

_JSON_STRING = re.compile(r'((?:\A|[{\[,:])\s*+")((?:[^"\\\n]|\\.)*+)')
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/bfnrt]')
# In quotes, these would be decoded as a control character and the remaining letters.
_LATEX_COMMAND_OR_PATH = re.compile(
    r"(?<!\\)\\(?:t?frac|boxed|begin|beta|binom|text\w*|times|theta|tan|neq|right\w*)\b|\A[A-Z]:\\(?!\\)"
)

_INLINE_TAGS = "a|abbr|b|big|cite|code|del|em|font|i|ins|kbd|mark|s|small|span|strong|sub|sup|tt|u"
_BLOCK_TAGS = (
    "article|blockquote|body|br|center|d[dlt]|details|div|h[1-6r]|html|img|li|[ou]l|p|pre|section|summary|table"
    "|t[dhr]|tbody|thead"
)
# Only known elements with valued attributes, so that `List<String>` and `a<b and c>d` are text.
_HTML_TAG = re.compile(
    rf"<(/?)(?:({_INLINE_TAGS})|{_BLOCK_TAGS})((?:\s+[\w:-]+=(?:\"[^\"<]*\"|'[^'<]*'|[^\s\"'<>]+))*+)\s*/?>"
    r"|<!--([^<>]*)-->",
    re.I,
)
_HTML_ENTITY = re.compile(r"&#?[0-9A-Za-z]{1,30};")
_LINK_DESTINATION = re.compile(r"\]\(([^\n\]]*)\)")
_PERCENT_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_STRIKETHROUGH = re.compile(r"(?<!~)~~(?=[^\s~])[^~\n]*+(?<=\S)~~(?!~)|<(del|strike)>[^<]*+</\1>")
STRIKETHROUGH_HINT_PATTERN = "~~|</(?:del|strike)>"
"""Matches every text that `remove_strikethrough` changes, in polars."""
_QUOTE_MARKER = re.compile(r"^ {0,3}(?:> ?)++(?![\s=$€£-]*[0-9])", re.M)
_HEADING_MARKER = re.compile(rb"#+[ \t]*")
_FENCED_BLOCK = re.compile(rb"[`~]+[^\n]*\n?(.*?)(?:\n[ \t]*(?:`{3,}|~{3,})[ \t\r]*)?", re.S)
_CODE_SPAN = re.compile(r"(`{3,6}+|`)(?:(?P<language>[\w+-]*+)[ \r]*\n)?(?P<content>[^`]*+)\1")
_CODE_SYNTAX = re.compile(r"[={}<>|]|\w[(\[_]|\s--?[a-z]|;\s*$|\A\s*(?:[a-z][^.?!]*\Z|SELECT\b)", re.M)
_DELIMITER_LENGTHS = {"Emphasis": 1, "Strong": 2}
_MARKDOWN_PARSER = pyromark.Markdown()


def convert_to_plain_text(text: str) -> str:
    """Return `text` without markup."""
    if not text.isascii():
        text = _INVISIBLE_CHARACTER.sub("", text)
    if not _MARKUP_CHARACTER.search(text):
        return text
    if "\\" in text and '"' in text:
        text = _JSON_STRING.sub(_decode_json_string, text)
    segments = _split_markdown(text)
    segments[::2] = map(_convert_prose, segments[::2])
    return "".join(segments)


def _convert_column(texts: pl.Series) -> pl.Series:
    if is_small_column(texts):
        return _convert_candidates(texts)
    # The regex engine finds a class of a few ASCII characters ten times as fast as any larger pattern.
    mask = find_non_ascii_rows(texts) | texts.str.contains(r"[*`\]_#>~]") | texts.str.contains(r"[\\<&${]")
    return apply_to_masked_rows(texts, mask, _convert_candidates)


def _convert_candidates(texts: pl.Series) -> pl.Series:
    return apply_to_masked_rows(texts, texts.str.contains(_MARKUP_HINT), Apply(convert_to_plain_text).apply_to_column)


PLAIN_TEXT = Pipeline(Apply(convert_to_plain_text, _convert_column))


def has_html_tag(text: str) -> bool:
    return "<" in text and _HTML_TAG.search(text) is not None


def remove_strikethrough(text: str) -> str:
    """Remove `~~...~~` and `<del>` spans with their content. Plain text keeps it, because a reader still sees it."""
    return _STRIKETHROUGH.sub(" ", text) if "~~" in text or "</" in text else text


def unwrap_fenced_prose(text: str) -> str:
    """Remove the backticks around prose, if it is at least three quarters of `text`."""
    if "`" not in text:
        return text
    prose_length = sum(len(span[0]) for span in _CODE_SPAN.finditer(text) if _is_prose(span))
    if 4 * prose_length < 3 * len(text.strip()):
        return text
    return _CODE_SPAN.sub(lambda span: span["content"] if _is_prose(span) else span[0], text)


def _is_prose(span: re.Match[str]) -> bool:
    language, content = span["language"], span["content"]
    if language:
        return language.lower() in ("text", "txt", "plain", "plaintext", "markdown", "md")
    return len(content.split()) > 2 and not _CODE_SYNTAX.search(content)


def extract_hidden_text(text: str) -> str:
    """Return what plain text omits or leaves encoded: link destinations, attributes, comments and escapes."""
    parts = [unquote(destination) for destination in _LINK_DESTINATION.findall(text)] if "]" in text else []
    if "%" in text and _PERCENT_ESCAPE.search(text):
        parts += [unquote(word) for word in text.split() if _PERCENT_ESCAPE.search(word)]
    if "<" in text:
        parts += [tag[3] or tag[4] or "" for tag in _HTML_TAG.finditer(text)]
    if "\\" in text and (decoded := _decode_json_escapes(text)) != text:
        parts += [decoded, _decode_json_escapes(decoded)]  # JSON inside a JSON string is escaped twice
    return "\n".join(filter(None, parts))


def _decode_json_string(string: re.Match[str]) -> str:
    prefix, content = string.groups()
    if "\\" not in content or _LATEX_COMMAND_OR_PATH.search(content):
        return string[0]
    return prefix + _INVISIBLE_CHARACTER.sub("", _decode_json_escapes(content))


def _decode_json_escapes(text: str) -> str:
    # Encoding replaces a lone surrogate, which polars cannot store.
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"').encode(errors="replace").decode(), text)


def _split_markdown(text: str) -> list[str]:
    """Remove Markdown's delimiters, and return prose and code alternately, starting with prose."""
    if not ("*" in text or "`" in text or "_" in text or "#" in text or "](" in text or "~~~" in text):
        return [text]
    source = text.encode(errors="replace")
    segments, prose, index = [], [], 0
    for start, end, code in sorted(_find_markdown_syntax(source)):
        prose.append(source[index:start])
        index = end
        if code:
            segments += [b"".join(prose).decode(), code.decode()]
            prose = []
    return [*segments, b"".join([*prose, source[index:]]).decode()]


def _find_markdown_syntax(source: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield each byte range to remove, with the code that replaces it, if any."""
    # Without `<`, the parser also finds the Markdown inside an HTML block.
    events: Iterator[tuple[Any, Any]] = _MARKDOWN_PARSER.events_with_range(
        source.replace(b"<", b",").decode(), merge_text=True
    )
    for event, byte_range in events:
        if "Start" in event:
            tag, start, end = event["Start"], byte_range["start"], byte_range["end"]
            if type(tag) is str:
                if (length := _DELIMITER_LENGTHS.get(tag)) and not _is_operator(source, start, length):
                    yield start, start + length, b""
                    yield end - length, end, b""
            elif "Heading" in tag and (marker := _HEADING_MARKER.match(source, start)):
                yield start, marker.end(), b""
            elif ("Link" in tag or "Image" in tag) and (text_end := source.rfind(b"](", start, end)) > 0:
                if not source[start - 1 : start].isalnum():  # `handlers[0](event)` is a call
                    yield start, source.index(b"[", start) + 1, b""
                    yield text_end, end, b""
            elif tag.get("CodeBlock", "Indented") != "Indented" and (
                block := _FENCED_BLOCK.fullmatch(source, start, end)
            ):
                yield start, end, block[1]
        elif "Code" in event:
            start, end = byte_range["start"], byte_range["end"]
            yield start, end, source[start:end].strip(b"`")


def _is_operator(source: bytes, index: int, length: int) -> bool:
    """Whether the asterisks at `index` follow an operand, as in `2*3*4` and `2**3**2`."""
    previous = source[index - 1 : index]
    if length == 1:
        return previous.isalnum() or previous in (b")", b"%")
    return previous.isdigit() or previous == b")" or (previous.isalpha() and source[index + 2 : index + 3].isdigit())


def _convert_prose(text: str) -> str:
    if ">" in text:
        text = _HTML_TAG.sub(_format_html_tag, _QUOTE_MARKER.sub("", text))
    if "\\" in text or "{" in text or text.count("$") > 1:
        text = convert_latex(text)
    if "&" in text:
        text = _HTML_ENTITY.sub(lambda entity: _INVISIBLE_CHARACTER.sub("", html.unescape(entity[0])), text)
    return text


def _format_html_tag(tag: re.Match[str]) -> str:
    is_closing, inline_name = tag[1], tag[2]
    if inline_name is None:
        return "\n" if tag[4] is None else ""
    is_exponent = inline_name.lower() == "sup" and not is_closing and not tag.string[tag.end() :][:1].isalpha()
    return "^" if is_exponent else ""
