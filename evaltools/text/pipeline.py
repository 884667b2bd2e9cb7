"""Text transformations declared once as steps, and run on a polars column or on a single string.

Patterns and replacement templates use the syntax of polars (Rust's regex crate). `StringPattern` translates a
pattern for Python's engines, which run the steps on a string without the fixed cost of a polars query.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Protocol, cast

import polars as pl

MAX_BACKTRACKING_LENGTH = 5_000
"""A longer string goes to polars' linear-time engine, since backtracking is quadratic on a run of digits."""
_MIN_RISKY_LENGTH = 500
_LONG_RUN = re.compile(r"[0-9\s.,/][0-9\s.,/]{99}", re.ASCII)
"""So does a string above `_MIN_RISKY_LENGTH` that contains such a run."""
_MIN_SCREENED_BYTES = 50_000

_PYTHON_SYNTAX = {r"(?-u:\b)": r"(?a:\b)", "$": r"\Z", r"\z": r"\Z", "(?<": "(?P<"}
_PROPERTY = r"\\p\{\w+\}"
# Escapes and character classes are tokens too, so that a `$` inside them is left unchanged.
_SYNTAX_TOKEN = re.compile(rf"\(\?-u:\\b\)|\(\?<(?=\w)|{_PROPERTY}|\\.|\[(?:\\.|[^\]\\])*\]|\$")


class Step(Protocol):
    """One transformation, whose two methods give equal results."""

    def apply_to_text(self, text: str) -> str: ...

    def apply_to_column(self, texts: pl.Series) -> pl.Series: ...


class Pipeline:
    """Steps applied in order. With `non_ascii_only`, an ASCII text is left unchanged."""

    def __init__(self, *steps: Step, non_ascii_only: bool = False) -> None:
        self.steps, self.non_ascii_only = steps, non_ascii_only

    def apply_to_text(self, text: str) -> str:
        if self.non_ascii_only and text.isascii():
            return text
        if len(text) > MAX_BACKTRACKING_LENGTH or (len(text) > _MIN_RISKY_LENGTH and _LONG_RUN.search(text)):
            return str(self.apply_to_column(pl.Series([text]))[0])
        for step in self.steps:
            text = step.apply_to_text(text)
        return text

    def apply_to_column(self, texts: pl.Series) -> pl.Series:
        if self.non_ascii_only:
            return apply_to_masked_rows(texts, find_non_ascii_rows(texts), self._run_column_steps)
        return self._run_column_steps(texts)

    def _run_column_steps(self, texts: pl.Series) -> pl.Series:
        for step in self.steps:
            texts = step.apply_to_column(texts)
        return texts


@dataclass(frozen=True)
class Replace:
    """Replace each match of `pattern` by a template such as `$1`, or by a callback's result for the matched text.

    With a callback, the texts must not contain U+0000.
    """

    pattern: str
    replacement: str | Callable[[str], str]
    requires: tuple[str, ...] = ()
    """Substrings of which every match contains one. A text without any skips the slower search."""

    @cached_property
    def _string_pattern(self) -> StringPattern:
        return StringPattern(self.pattern)

    @cached_property
    def _string_replacement(self) -> str | Callable[[re.Match[str]], str]:
        if isinstance(replacement := self.replacement, str):
            return re.sub(r"\$(?:\$|(\d)|\{(\w+)\})", _translate_group_reference, replacement)
        return lambda match: replacement(match[0])

    def apply_to_text(self, text: str) -> str:
        if self.requires and not any(map(text.__contains__, self.requires)):
            return text
        return self._string_pattern.compile_for(text).sub(self._string_replacement, text)

    def apply_to_column(self, texts: pl.Series) -> pl.Series:
        if self.requires and not is_small_column(texts):
            return apply_to_masked_rows(texts, contains_any_literal(texts, self.requires), self._replace_in_column)
        return self._replace_in_column(texts)

    def _replace_in_column(self, texts: pl.Series) -> pl.Series:
        if isinstance(self.replacement, str):
            return texts.str.replace_all(self.pattern, self.replacement)
        replace = partial(_replace_with_callback, self.pattern, self.replacement)
        return apply_to_masked_rows(texts, texts.str.contains(self.pattern), replace)


@dataclass(frozen=True)
class ReplaceLiterals:
    """Replace each key of `replacements` by its value. No replacement may produce another key."""

    replacements: Mapping[str, str]

    def apply_to_text(self, text: str) -> str:
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return text

    def apply_to_column(self, texts: pl.Series) -> pl.Series:
        if len(self.replacements) == 1:
            return texts.str.replace_all(*next(iter(self.replacements.items())), literal=True)
        keys, values = list(self.replacements), list(self.replacements.values())
        return apply_to_masked_rows(
            texts, contains_any_literal(texts, keys), lambda rows: rows.str.replace_many(keys, values)
        )


@dataclass(frozen=True)
class Apply:
    """Call `text_function` on each text. `column_function` is its polars equivalent, if there is one."""

    text_function: Callable[[str], str]
    column_function: Callable[[pl.Series], pl.Series] | None = None

    def apply_to_text(self, text: str) -> str:
        return self.text_function(text)

    def apply_to_column(self, texts: pl.Series) -> pl.Series:
        if self.column_function:
            return self.column_function(texts)
        return pl.Series([text and self.text_function(text) for text in texts.to_list()], dtype=pl.String)


class StringPattern:
    """A polars `pattern` for single strings. It must not use `$` in multi-line mode."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def compile_for(self, text: str) -> re.Pattern[str]:
        """Return the compiled pattern that is fastest for `text`."""
        return self._ascii_pattern if text.isascii() else self._unicode_pattern

    @cached_property
    def _unicode_pattern(self) -> re.Pattern[str]:
        return compile_pattern(self.pattern)

    @cached_property
    def _ascii_pattern(self) -> re.Pattern[str]:
        """`re` lacks Unicode properties, but is several times faster once they are reduced to their ASCII members."""

        def translate(token: re.Match[str]) -> str:
            if token[0].startswith(r"\p"):
                return f"[{_list_ascii_members(token)}]"
            return _PYTHON_SYNTAX.get(token[0]) or re.sub(_PROPERTY, _list_ascii_members, token[0])

        return re.compile(_SYNTAX_TOKEN.sub(translate, self.pattern), re.ASCII)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a polars `pattern` with the `regex` module, whose patterns have the interface of `re`'s."""
    import regex

    python_pattern = _SYNTAX_TOKEN.sub(lambda token: _PYTHON_SYNTAX.get(token[0], token[0]), pattern)
    return cast("re.Pattern[str]", regex.compile(python_pattern))


def _list_ascii_members(unicode_property: re.Match[str]) -> str:
    members = compile_pattern(unicode_property[0]).findall("".join(map(chr, range(128))))
    return re.escape("".join(members)) + r"\x80"  # a character class must not be empty


def contains_any_literal(texts: pl.Series, literals: Iterable[str]) -> pl.Series:
    """Return the mask of the texts that contain one of a few `literals`, ten times as fast as `str.contains_any`."""
    return texts.str.contains("|".join(map(pl.escape_regex, literals)))


def is_small_column(texts: pl.Series) -> bool:
    """Whether selecting the rows that need a step would take longer than running it on all."""
    return texts.estimated_size() < _MIN_SCREENED_BYTES


def find_non_ascii_rows(texts: pl.Series) -> pl.Series:
    return texts.str.len_bytes() != texts.str.len_chars()


def apply_to_masked_rows(texts: pl.Series, mask: pl.Series, transform: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `transform` only to the rows where `mask` is true, since most texts need few of the costly steps."""
    if not (row_count := mask.sum()):
        return texts
    if row_count == len(texts):
        return transform(texts).alias(texts.name)
    indices = mask.arg_true()
    return texts.clone().scatter(indices, transform(texts.gather(indices)))


def _translate_group_reference(reference: re.Match[str]) -> str:
    group = reference[1] or reference[2]
    return rf"\g<{group}>" if group else "$"


def _replace_with_callback(pattern: str, callback: Callable[[str], str], texts: pl.Series) -> pl.Series:
    """Replace each match by `callback(match)`, called once per distinct match."""
    cached_callback, results = cache(callback), []
    for text in texts.str.replace_all(pattern, "\0$0\0").to_list():
        segments = text.split("\0")
        segments[1::2] = map(cached_callback, segments[1::2])
        results.append("".join(segments))
    return pl.Series(results, dtype=pl.String)
