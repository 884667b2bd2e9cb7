"""Validating a user's regular expression."""

import polars as pl

from evaltools.errors import InputError
from evaltools.scorers.reasons import quote_text


def validate_regex(pattern: str, subject: str) -> None:
    """Raise InputError, naming `subject`, if polars cannot compile `pattern`."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        cause = next((line[7:] for line in str(error).splitlines() if line.startswith("error: ")), "it is too large")
        raise InputError(
            f"{subject}: cannot use the pattern {quote_text(pattern)}: {cause}. Patterns run in linear time; "
            "for look-around or back-references, write a function scorer"
        ) from None
