"""Reading the separators of numbers by a case's `language`."""

from collections.abc import Callable
from functools import lru_cache, partial

import polars as pl

from evaltools.text.numbers import canonicalize_separators
from evaltools.text.pipeline import Pipeline, Replace, apply_to_masked_rows

_convert_number: Callable[[str], str] = partial(canonicalize_separators, uses_decimal_comma=True)
_DECIMAL_COMMA_CONVERSION = Pipeline(Replace(r"\x00", " "), Replace(r"[0-9]+(?:[.,][0-9]+)+", _convert_number))


@lru_cache(maxsize=256)
def uses_decimal_comma(language: object) -> bool:
    """Whether `language`, a tag or an English name, writes 1.5 as `1,5`. False if it is None or unknown."""
    if not isinstance(language, str):
        return False
    from babel import Locale, UnknownLocaleError
    from babel.numbers import get_decimal_symbol

    from evaltools.text.languages import resolve_language_name

    tag = resolve_language_name(language).replace("-", "_")
    for identifier in (tag, tag.partition("_")[0]):
        try:
            return get_decimal_symbol(Locale.parse(identifier)) == ","
        except (UnknownLocaleError, ValueError):
            continue
    return False


def delocalize_text(text: str, language: str | None) -> str:
    """Rewrite the numbers of `text` with a decimal point and no grouping, if `language` uses a decimal comma."""
    return _DECIMAL_COMMA_CONVERSION.apply_to_text(text) if language and uses_decimal_comma(language) else text


def delocalize_column(texts: pl.Series, languages: pl.Series) -> pl.Series:
    """`delocalize_text` for aligned columns."""
    if not (matching := list(filter(uses_decimal_comma, languages.drop_nulls().unique()))):
        return texts
    return apply_to_masked_rows(texts, languages.is_in(matching), _DECIMAL_COMMA_CONVERSION.apply_to_column)
