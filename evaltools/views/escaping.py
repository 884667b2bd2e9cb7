"""Escaping and truncation of user text. HTML escaping is done by the templates."""

import html
import re

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(value: object) -> str:
    """Replace control characters, which could move a terminal's cursor or break XML, with visible escapes."""
    text = str(value)
    if text.replace("\n", "").isprintable():  # faster than the pattern
        return text
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def collapse_to_line(text: object, max_length: int = 0) -> str:
    """Collapse whitespace to single spaces, and truncate to `max_length` characters unless it is 0."""
    line = " ".join(escape_control_characters(text).split())
    return line[: max_length - 1] + "…" if 0 < max_length < len(line) else line


def escape_markdown(text: object) -> str:
    """Return one line that GitHub displays literally, with no link, mention, image, formula or table cell."""
    line = re.sub(r"[\\`*_\[\]|~$]|^[#>+=-](?![\d.])", r"\\\g<0>", html.escape(collapse_to_line(text), quote=False))
    return re.sub(r"@|#(?=\d)|:(?=//)|(?<=www)\.", "\\g<0>\u200b", line)


def format_sentence(clause: str) -> str:
    """Capitalize the first letter of `clause`, and append a period."""
    return f"{clause[:1].upper()}{clause[1:]}."


def truncate_middle(text: str, max_length: int) -> str:
    """Keep the start and the end of a long text, since the final answer is often in its last line."""
    if len(text) <= max_length:
        return text
    head_length, tail_length = max_length * 2 // 3, max_length // 3
    omitted_length = len(text) - head_length - tail_length
    return f"{text[:head_length]}\n[… {omitted_length:,} characters left out …]\n{text[-tail_length:]}"
