"""Splitting an output into claims, and pairing each claim with the sources that it cites."""

import re
from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

import polars as pl

from evaltools.scorers.batch import Batch
from evaltools.scorers.behavior.scorer import Behavior
from evaltools.text.citations import (
    CITATION_MARKER_PATTERN,
    LOOSE_CITATION_MARKER_PATTERN,
    extract_citation_markers,
    strip_citation_markers,
)
from evaltools.text.sentences import split_sentences

# Scraped and tokenized text has sentence ends such as "century.First" and "said . the".
_IRREGULAR_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z)\"]{2}\.)(?=[A-Z][a-z]+ )|(?<=\w \.) (?=[a-z])")
_LIST_ITEM_PATTERN = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s")
_MARKUP_PATTERN = re.compile(r"^\s*```\w*\s*$|\*\*|`|^\s*#{1,6} |^\s*> ")
_HEADING_PATTERN = re.compile(r"\s*#{1,6} \D*")
_COURTESY_PATTERN = re.compile(
    r"(?i)(?:(?:hi|hello|hey)(?: there)?|sure|certainly|of course|(?:good|great) question|thanks|thank you"
    r"|(?:thanks|thank you) for \w+ing(?: out| us)?|(?:i(?:'m| am) )?sorry|(?:i )?hope (?:this|that) helps"
    r"|(?:please )?(?:let (?:me|us) know|feel free to (?:ask|reach out)) if [^,;\d]*+|[\s,.!])+"
)
# A refusal is in the first person or mentions the context: "Admins cannot see files" is a claim.
_POSSIBLE_REFUSAL_PATTERN = re.compile(
    r"\b(?:I|[Ss]orry|[Uu]nfortunately)\b"
    r"|\b(?:context|documents?|sources?|passages?|text|information|question)\b|[^\x00-\x7f‘’“”–—]"
)


class Claim(NamedTuple):
    text: str
    lead_in: str = ""
    """The preceding text that ends with a colon, if `text` completes it."""


def split_statements(text: str) -> list[str]:
    return split_sentences(_IRREGULAR_BOUNDARY_PATTERN.sub("\n", text))


def extract_claims(outputs: Sequence[str]) -> list[list[Claim]]:
    """Return the distinct sentences of each output, other than questions, refusals, courtesies and headings."""
    candidates = [_list_statements(text) for text in strip_citation_markers(pl.Series(outputs, dtype=pl.String))]
    refusals = _find_refusals({claim.text for claims in candidates for claim in claims})
    return [[claim for claim in claims if claim.text not in refusals] for claims in candidates]


def _list_statements(output: str) -> list[Claim]:
    lines = [line for line in output.splitlines() if line.strip()]
    claims, lead_in, is_lead_in_used = [], "", False
    for number, line in enumerate(lines, 1):
        if _HEADING_PATTERN.fullmatch(line) and number < len(lines):
            continue
        if is_lead_in_used and not _LIST_ITEM_PATTERN.match(line):
            lead_in = ""
        for sentence in split_statements(_MARKUP_PATTERN.sub("", line)):
            if sentence.endswith(("?", "？")) or _COURTESY_PATTERN.fullmatch(sentence):
                continue
            if sentence.endswith(":") and number < len(lines):
                claims += [Claim(lead_in)] * (bool(lead_in) and not is_lead_in_used)
                lead_in, is_lead_in_used = sentence, False
            else:
                claims.append(Claim(sentence, lead_in))
                is_lead_in_used = True
    return list(dict.fromkeys(claims))


def _find_refusals(sentences: set[str]) -> set[str]:
    if not (candidates := sorted(filter(_POSSIBLE_REFUSAL_PATTERN.search, sentences))):
        return set()
    cases = pl.DataFrame({"expected_behavior": ["refuse"] * len(candidates)})
    scores = Behavior().score_batch(Batch(cases, pl.DataFrame({"output": candidates})))
    return set(compress(candidates, scores["passed"]))


def extract_cited_claims(output: str, source_ids: Collection[str]) -> list[tuple[str, str]]:
    """Return the distinct (claim, cited id) pairs of `output`, including ids that are not in `source_ids`."""
    has_standard_ids = all(re.fullmatch(CITATION_MARKER_PATTERN, f"[{source_id}]") for source_id in source_ids)
    pattern = CITATION_MARKER_PATTERN if has_standard_ids else LOOSE_CITATION_MARKER_PATTERN
    sentences = pl.Series(split_sentences(output), dtype=pl.String)
    claims, marker_lists = strip_citation_markers(sentences, pattern), extract_citation_markers(sentences, pattern)
    pairs = (
        (claim, cited_id.strip())
        for claim, markers in zip(claims, marker_lists, strict=True)
        for marker in markers
        for cited_id in ([marker] if marker in source_ids else re.split("[,;]", marker))
    )
    return list(dict.fromkeys(pairs))
