"""Text whose numbers are not the answer: footnotes, URLs, closing remarks, and the context after a bold result."""

import re

_ANNOTATION_LINE = re.compile(
    r"\W*(?:(?:confidence|sources?|references?|citations?)\W*:"
    r"|(?:please )?(?:let me know|feel free|would you like|do you want me|if you(?:['’]d| would) like)\b)"
    r"|\s*\[\^?\d+\]:? \S",
    re.I,
)
_FOOTNOTE_OR_URL = re.compile(
    r"(?<=[\w.%\]])(?<!\bis)(?<!\bare) ?\[\^?\d{1,3}(?:, ?\d{1,3})*\](?!\()|【[^【】]*】|(?<!\()https?://\S+"
)
_TRAILING_REMARK = re.compile(
    r"(\d[^\d(]*) \([a-z]{2,} [^()=]*\)\W*\Z"
    # A derivation or a conversion that directly follows its number: `18 (6 × 3)`, `150 minutes (2.5 hours)`.
    r"|(\d\**(?: (?!(?:is|are|equals|gives|to|of|by|times|plus|minus|and|or)\b)[a-z]{2,}\**)?)"
    r" \(\d[\d.,]*(?: [×x*÷/] \d| [a-z]{2}| [ds]\.)[^()=]*\)\W*\Z"
)
_PREPOSITION = "after|in|for|from|per|with|over|on|at|across|during|within"
_DETERMINER = "the|these|those|his|her|its|their"
"""Precedes a given quantity rather than the result: "He covers the **300 miles** in 5 hours"."""
_CONTEXT_AFTER_BOLD_NUMBER = re.compile(
    rf"((?:\b(?!(?:{_PREPOSITION}|{_DETERMINER}|by|\w+ing) )[a-z]+|:)"
    r" \*\*\W{0,2}\d[^*]{0,40}+\*\*(?: [a-z]+){0,3}?)"
    rf"(?: (?:{_PREPOSITION})(?: (?!to )[a-z]+){{0,4}} \W?\d[\d.,]*%?(?<!,)(?: [a-z]+){{0,3}}?){{1,2}}[.!]?\s*\Z"
)
_NUMBER_IN_NAME = re.compile(r"-(?<=[A-Z]{2}-)[0-9]+")


def is_annotation_line(line: str) -> bool:
    """Return whether `line` is a footnote, a `Confidence:` or `Sources:` line, or an offer of more help."""
    return _ANNOTATION_LINE.match(line) is not None


def remove_annotations(line: str) -> str:
    """Return `line` without footnote markers, URLs, the number of a name such as `COVID-19`, or a trailing remark."""
    if "[" in line or "【" in line or "://" in line:
        line = _FOOTNOTE_OR_URL.sub("", line)
    return remove_trailing_remark(_NUMBER_IN_NAME.sub("", line))


def remove_trailing_remark(line: str) -> str:
    """Return `line` without the remark after its result: in parentheses, or as in "saved **$70** after 3 weeks"."""
    if " (" in line:
        line = _TRAILING_REMARK.sub(r"\1\2", line)
    return _CONTEXT_AFTER_BOLD_NUMBER.sub(r"\1", line) if line.count("**") == 2 else line
