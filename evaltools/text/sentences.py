"""Splitting text into sentences."""

import re
from itertools import pairwise

from evaltools.text.citations import CITATION_MARKER_PATTERN

# A citation marker after the period belongs to the preceding sentence.
_SENTENCE_END_PATTERN = re.compile(
    rf"(?:[.!?][\"”’)]?(?: ?{CITATION_MARKER_PATTERN})*\.?(?=\s+(?P<next_character>[^\s\[]))|"
    rf"[。！？](?:{CITATION_MARKER_PATTERN})*|\n)"
)
_MAX_ABBREVIATION_LENGTH = 8
# These patterns end at a period, and are grouped by what may follow it in the same sentence.
_PREFIX_ABBREVIATION = re.compile(r"\b(?:[Dd]r|[Mm]rs?|Ms|Prof|vs|cf|e\.g|i\.e)\Z")
_NAME_ABBREVIATION = re.compile(r"(?:(?<![\w'’])[A-Z]|\.[^\W\d]|\b(?:St|Mt|al|Fig|Inc))\Z")
_NUMBER_ABBREVIATION = re.compile(
    r"\b(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|no|fig|vol|pp?|ch|sec|eq|approx|ca|est|ext)\Z", re.I
)
_INLINE_ABBREVIATION = re.compile(
    r"(?:(?<![\w'’])[^\W\d]|\.|\b(?:etc|approx|incl|esp|resp|est|dept|inc|ltd|co|corp|bros|jr|sr|st|ms|prof|ave|min|max"
    r"|sec|hrs?|oz|lbs?|ft|sq|tb?sp|jan|feb|aug|sept?|oct|nov|dec|bzw|usw|ggf|ca))\Z",
    re.I,
)
_SENTENCE_OPENER = re.compile(
    r"\s+(?:It|Its|The|This|That|These|Those|There|They|He|She|We|You|Your|I|A|If|In|But|Then|However|What)\b(?![.-])"
)
_LINE_LABEL = re.compile(r"(?:\A|\n)[ \t]*\w\Z")
_CITATIONS_ONLY = re.compile(rf"(?:{CITATION_MARKER_PATTERN}[ ,.]*)+")
_WORD_CHARACTER = re.compile(r"\w")
LIST_MARKER_REGEX = re.compile(r"(?m)^[ \t]*(?:[-*+•]|\d{1,3}[.)])[ \t]+")


def split_sentences(text: str) -> list[str]:
    """Return the sentences and list items of `text`. A line of only citation markers joins the previous one."""
    text = LIST_MARKER_REGEX.sub("", text)
    boundaries = [0, *(match.end() for match in _SENTENCE_END_PATTERN.finditer(text) if _is_boundary(match)), len(text)]
    sentences: list[str] = []
    for segment in (text[start:end].strip() for start, end in pairwise(boundaries)):
        if sentences and _CITATIONS_ONLY.fullmatch(segment):
            sentences[-1] += f" {segment}"
        elif _WORD_CHARACTER.search(segment):
            sentences.append(segment)
    return sentences


def _is_boundary(match: re.Match[str]) -> bool:
    """Whether the punctuation at `match` ends a sentence, rather than an abbreviation, an ellipsis or a quotation."""
    if not (next_character := match["next_character"]):
        return True
    preceding = match.string[max(0, match.start() - _MAX_ABBREVIATION_LENGTH) : match.start()]
    if next_character.islower() and (match[0][1:2] in tuple('"”’).') or _INLINE_ABBREVIATION.search(preceding)):
        return False
    if match[0][0] != ".":
        return True
    if _PREFIX_ABBREVIATION.search(preceding) or (next_character.isdigit() and _NUMBER_ABBREVIATION.search(preceding)):
        return False
    if _NAME_ABBREVIATION.search(preceding):  # "vitamin C. It helps", but not "John F. Kennedy" or "A. The first"
        return bool(_SENTENCE_OPENER.match(match.string, match.end())) and not _LINE_LABEL.search(preceding)
    return True
