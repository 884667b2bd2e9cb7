"""Compound words that are written with or without a hyphen: `e-mail` and `email`."""

import re

from evaltools.text.normalization import normalize_text

_STEMS_AFTER_RE = (
    "bound|call|claim|collect|count|cover|creat|dress|form|fus|lay|leas|mark|mov|pair|plac|present|press|prov|search|sent"
    "|serv|sid|sign|solv|sort|sound|stor|strain|treat"
)
# English keeps a hyphen where the closed form is another word: `re-sign` is not `resign`, and `co-op` is not `coop`.
_CONTRASTIVE_CONTEXT = rf"(?i:(?<=\bre-)(?:{_STEMS_AFTER_RE})|(?<=\bco-)ops?\b|(?<=\bun-)ioni[sz])"
_CONTRASTIVE_HYPHEN = re.compile(f"-{_CONTRASTIVE_CONTEXT}")
_INNER_HYPHEN = re.compile(rf"-(?<=([^\W\d_])-)(?!{_CONTRASTIVE_CONTEXT})(?=([^\W\d_]))")
"""Its groups are the letters on each side. It starts with a literal, so that `re` skips other characters quickly."""


def has_contrastive_hyphen(text: str) -> bool:
    """Return whether removing a hyphen of `text` would give another word."""
    return _CONTRASTIVE_HYPHEN.search(text) is not None


def normalize_without_hyphens(text: str) -> str:
    """Return `text` normalized, with each hyphenated word as one token, and with a space on each side."""
    return f" {normalize_text(_INNER_HYPHEN.sub('', text))} "


def may_be_hyphenated(phrase: str, normalized_text: str, text: str) -> bool:
    """Whether a hyphen of `text` may split a word of the normalized `phrase`: a cheap precondition."""
    for before, after in _INNER_HYPHEN.findall(text) if "-" in text else ():
        if (before + after).lower() in phrase:
            # An occurrence that spans tokens is rare, unlike one within a token, such as `art` in `start`.
            return normalized_text.replace(" ", "").count(phrase.replace(" ", "")) > normalized_text.count(phrase)
    return False
