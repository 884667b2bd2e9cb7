"""Redaction of API keys from settings and error text. Servers quote keys in errors, and runs are committed."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_?\d+)?$|API_?KEY", re.I)
_LEFT_BOUNDARY = r"(\b|\\[nrt]|%[0-9A-Fa-f]{2})"
"""An escape sequence, as in a repr or an encoded URL, ends in a word character and so has no `\\b` after it."""
_QUERY_START = r"(?:[?&]|&amp;|&#38;|\\u0026|%(?:25)?(?:3[Ff]|26))"
_QUERY_EQUALS = r"(?:=|%(?:25)?3[Dd])"
_TOKEN = r"[A-Za-z0-9_.*~+/=%-]"
_QUERY_VALUE = r"""[^\s&#"'<>()\\]"""
_ASSIGNMENT = r"""\\?["']?(?: ?[:=] ?|['"], )b?\\?["']?"""

_SHORT_KEY = "|".join(
    ["[A-Za-z0-9]{16}", *(f"{_TOKEN}{{{index}}}[0-9]{_TOKEN}{{{11 - index}}}" for index in range(12))]
)
"""16 alphanumerics, or 12 characters with a digit, so that `{"key": "billing_address"}` is not redacted."""
# Each pattern has one group, the prefix to keep. The syntax is valid for both `re` and polars.
_SECRET_PATTERNS = (
    # Providers echo a key with its middle masked by asterisks, so the format is matched as well as the value.
    _LEFT_BOUNDARY + r"(?:sk-[A-Za-z0-9_*-]{8,}|(?:AIza|xai-|pplx-|nvapi-|glpat-|xox[abprs]-)[A-Za-z0-9_*-]{16,})",
    _LEFT_BOUNDARY + r"(?:hf|gsk|r8|gh[pousr]|github_pat_[A-Za-z0-9]+|sk_live|sk_test|sk)_[A-Za-z0-9*]{16,}",
    _LEFT_BOUNDARY + r"(?:A[KS]IA[A-Z0-9]{16}|eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]{8,})",
    rf"((?i:bearer)(?: |%20)){_TOKEN}{{8,}}",
    rf"({_QUERY_START}[A-Za-z0-9_-]{{0,32}}(?i:key|token|secret|sig|signature|auth|password|credential|code)"
    rf"{_QUERY_EQUALS}){_QUERY_VALUE}+",
    rf"({_QUERY_START}[A-Za-z0-9_-]{{1,32}}{_QUERY_EQUALS}){_QUERY_VALUE}{{20,}}",
    rf"((?i:authorization){_ASSIGNMENT}(?:[A-Za-z-]{{3,7}} )?){_TOKEN}{{8,}}",
    rf"((?i:(?:api|access|secret|private|subscription)[-_ ]?key(?: provided)?){_ASSIGNMENT}){_TOKEN}{{8,}}",
    rf"((?i:(?:api|auth|access|session|refresh)[-_]?token|secret){_ASSIGNMENT}){_TOKEN}{{8,}}",
    rf"((?i:key|token){_ASSIGNMENT}){_TOKEN}{{20,}}",
    rf"""(["'](?i:key|token)\\?["'] ?[:,] ?b?\\?["'])(?:{_SHORT_KEY}){_TOKEN}*""",
    rf"""((?i:password|passwd){_ASSIGNMENT})[^\s"'\\]{{4,}}""",
)
_REPLACEMENTS = dict.fromkeys(_SECRET_PATTERNS, "[redacted]") | {r"(://)[^/\s@]+@": "[redacted]@"}
# Without word boundaries the expression matches a superset, and polars runs it as a DFA on non-ASCII text too.
_SECRET_PREFILTER = "|".join(_REPLACEMENTS).replace(r"\b", "")
_API_KEY_FIELD = re.compile(
    r"(api|access|secret|private)[-_]?key|authorization|(api|auth|access|bearer|session|refresh|hf)[-_]?token$",
    re.IGNORECASE,
)
_SECRET_FIELD = re.compile(
    r"secret|passw|passphrase|credential|cookie|^(auth|authentication|headers|env|model_args|token)$", re.IGNORECASE
)
_URL_QUERY = re.compile(r"(://[^\s?]+)\?[^\s\"']+")


@cache
def _is_secret_name(variable_name: str) -> bool:
    return _SECRET_NAME.search(variable_name) is not None


def _get_secrets(*secrets: str | None) -> list[str]:
    """Return `secrets` and the environment's keys, longest first, since one may contain another."""
    values = (os.environ.get(name, "").strip() for name in os.environ if _is_secret_name(name))
    environment_keys = [value for value in values if len(value) >= 8 and value.isprintable()]
    return sorted(
        [*environment_keys, *(secret for secret in secrets if secret and len(secret) >= 4)], key=len, reverse=True
    )


def redact_text(text: str, *secrets: str | None) -> str:
    """Return `text` without `secrets`, the environment's keys, or anything in the format or position of a key."""
    for secret in _get_secrets(*secrets):
        text = text.replace(secret, "[redacted]")
    for pattern, replacement in _REPLACEMENTS.items():
        text = re.sub(pattern, r"\1" + replacement, text)
    return text


def redact_column(texts: pl.Series) -> pl.Series:
    """Apply `redact_text` to a string column."""
    if not texts.count():
        return texts
    for secret in _get_secrets():
        texts = texts.str.replace_all(secret, "[redacted]", literal=True)
    if texts.str.contains(_SECRET_PREFILTER).any():
        for pattern, replacement in _REPLACEMENTS.items():
            if texts.str.contains(pattern.replace(r"\b", "")).any():
                texts = texts.str.replace_all(pattern, "${1}" + replacement)
    return texts


def strip_api_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return test data without API keys. A `password` is kept, because it may be the subject of the test."""
    return {name: value for name, value in fields.items() if not _API_KEY_FIELD.search(name)}


def strip_secrets(value: Any, *secrets: str) -> Any:
    """Return a setting or an error without secret fields, keys, URL credentials and URL queries."""
    if isinstance(value, Mapping):
        fields = strip_api_keys(value).items()
        return {name: strip_secrets(item, *secrets) for name, item in fields if not _SECRET_FIELD.search(name)}
    if isinstance(value, list):
        return [strip_secrets(item, *secrets) for item in value]
    return _URL_QUERY.sub(r"\1", redact_text(value, *secrets)) if isinstance(value, str) else value
