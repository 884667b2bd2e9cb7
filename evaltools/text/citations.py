"""Citation markers in an output: removing, extracting and validating them."""

import re
from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from evaltools.text.pipeline import Pipeline, Replace, apply_to_masked_rows

_LINK = r"\[[^\[\]\n]*\]\([^()\s]*(?:\([^()\s]*\)[^()\s]*)*(?: \"[^\"\n]*\")?\)"
_CODE = r"(?s:```.*?```)|`[^`\n]+`"
_OTHER_BRACKETS = r'":\s*\[[^\[\]]*\]|(?m:^[ \t]*[-*+] \[[ xX]\] )|\\[\[\]]|\[(?:\.\.\.|…|sic)\]'
"""A JSON array, a task list checkbox, an escaped bracket, `[...]` and `[sic]`."""
_SUBSCRIPT = r"""[A-Za-z0-9_](?:\[(?:|-[0-9]+|-?[0-9]*:-?[0-9]*|"[^"\n\]]*"|'[^'\n\]]*')\])+"""
"""Code outside a code span, whose index cannot be a document id: `int[]`, `items[-1]` and `row["id"]`."""
_LIKELY_SUBSCRIPT = r"[A-Za-z0-9_](?:\[[0ijk]\])+"

_ID = r"[^\s\[\],;\"{}]+"
CITATION_MARKER_PATTERN = rf"\[{_ID}(?:[,;] ?{_ID})*\]"
"""`[doc-id]`, or several ids in one pair of brackets."""
LOOSE_CITATION_MARKER_PATTERN = r"\[[^\s\[\]][^\[\]\n]*\]"
"""Any words in brackets: the marker of a case whose sources have names like `Refund Policy.pdf`."""
_ID_PATTERN = re.compile(_ID)


def requires_loose_markers(source_ids: Sequence[str] | None) -> bool:
    """Whether `source_ids` contains an id that `CITATION_MARKER_PATTERN` cannot cite."""
    return not all(map(_ID_PATTERN.fullmatch, source_ids or ()))


def is_subscript(marker: str, text: str) -> bool:
    """Whether `marker` may be an index, and follows an identifier wherever `text` has it, as `0` in `items[0]`."""
    if not re.fullmatch(r"[0-9]+|[a-z]|idx|index|key", marker):
        return False
    without_subscripts = re.sub(r"(?a)\w(?:\[\w+\])+", " ", text)
    return f"[{marker}]" in text and not re.search(rf"[\[,;] ?{marker}[\],;]", without_subscripts)


def strip_citation_markers(texts: pl.Series, pattern: str | None = None) -> pl.Series:
    """Remove the markers from `texts`: a document id is not part of an output's content."""
    return _build_marker_removal(pattern or CITATION_MARKER_PATTERN).apply_to_column(texts)


def strip_expected_citations(texts: pl.Series, sources: pl.Series, pattern: str | None = None) -> pl.Series:
    """Apply `strip_citation_markers` to the texts whose `sources`, the case's `expected_sources`, are set."""
    has_sources = sources.is_not_null()
    if pattern is None and has_sources.any():
        is_loose = ~sources.list.eval(pl.element().str.contains(f"^{_ID}$")).list.all().fill_null(True)
        texts = apply_to_masked_rows(
            texts, is_loose, _build_marker_removal(LOOSE_CITATION_MARKER_PATTERN).apply_to_column
        )
    return apply_to_masked_rows(texts, has_sources, lambda cited_texts: strip_citation_markers(cited_texts, pattern))


def strip_expected_citations_from_text(text: str, source_ids: Sequence[str] | None, pattern: str | None) -> str:
    """`strip_expected_citations` for one text."""
    if source_ids is None:
        return text
    if pattern is not None:  # A user's pattern runs only on the linear-time engine.
        return str(strip_citation_markers(pl.Series([text]), pattern)[0])
    if "[" not in text:
        return text
    if requires_loose_markers(source_ids):
        text = _build_marker_removal(LOOSE_CITATION_MARKER_PATTERN).apply_to_text(text)
    return _build_marker_removal(CITATION_MARKER_PATTERN).apply_to_text(text)


def extract_citation_markers(texts: pl.Series, pattern: str) -> list[list[str]]:
    """Return the contents of each text's markers: the first matched group, or else the match without brackets."""
    marker = pl.element()
    groups_dtype = pl.Series([""]).str.extract_groups(pattern).dtype
    group_count = len(groups_dtype.fields) if isinstance(groups_dtype, pl.Struct) else 0
    groups = [marker.str.extract(pattern, group) for group in range(1, group_count + 1)]
    contents = pl.coalesce(*groups, marker.str.strip_prefix("[").str.strip_suffix("]")).str.strip_chars()
    return _remove_ignored_spans(texts, pattern).str.extract_all(pattern).list.eval(contents).to_list()


def find_malformed_markers(texts: pl.Series, pattern: str) -> pl.Series:
    """Return each text's first span that opens or closes like a marker but is not one; null if there is none."""
    remainders = _remove_ignored_spans(texts, pattern).str.replace_all(pattern, " ")
    if pattern in (CITATION_MARKER_PATTERN, LOOSE_CITATION_MARKER_PATTERN):
        return remainders.str.extract(r"[\[【［][^\[\]】］\n]{0,40}[\]】］]?|\S{0,40}\]", 0)
    # The only known part of a user's marker is the literal prefix of its pattern.
    prefix_match = re.match(r"(?:(?:\\\W|[^\\.^$*+?{}\[\]|()])(?![*?{]))*", pattern)
    prefix = re.sub(r"\\(.)", r"\1", prefix_match[0]) if prefix_match else ""
    if not re.search(r"[\[{【]|\S[^\w\s]|[^\w\s]\S", prefix):  # `(` or `see ` also occurs in ordinary prose
        return pl.repeat(None, len(texts), dtype=pl.String, eager=True)
    return remainders.str.extract(rf"{pl.escape_regex(prefix.rstrip())}[^\n]{{0,40}}", 0)


def _build_ignored_spans_pattern(pattern: str) -> str:
    """Match the spans whose brackets are not markers, except those that resemble the marker `pattern`."""
    is_ignored = {_LINK: r"\]\(" not in pattern, _CODE: "`" not in pattern, _OTHER_BRACKETS: True, _SUBSCRIPT: True}
    return "|".join(span_pattern for span_pattern in is_ignored if is_ignored[span_pattern])


@lru_cache(maxsize=64)
def _build_marker_removal(pattern: str) -> Pipeline:
    # Leading spaces are removed with a marker, and must not let it match ahead of the link that contains it.
    ignored_spans = f"{_build_ignored_spans_pattern(pattern)}|{_LIKELY_SUBSCRIPT}"
    return Pipeline(Replace(rf"(?<kept>[ \t]*(?:{ignored_spans}))|[ \t]*(?:{pattern})", "${kept}"))


def _remove_ignored_spans(texts: pl.Series, pattern: str) -> pl.Series:
    return texts.str.replace_all(rf"{_build_ignored_spans_pattern(pattern)}|(?<kept>{pattern})", "${kept}")
