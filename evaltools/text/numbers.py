"""Numbers in text: English number words, scale words and separators."""

import math
import re
from decimal import Decimal

_UNITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEENS = [
    *("ten", "eleven", "twelve", "thirteen", "fourteen"),
    *("fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUE_BY_WORD = {word: value for value, word in enumerate(_UNITS + _TEENS)} | {
    word: 10 * tens for tens, word in enumerate(_TENS, 2)
}
SCALE_BY_WORD = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALE_WORD_BY_SUFFIX = (
    {"k": "thousand", "tn": "trillion"}
    | dict.fromkeys(("m", "mm", "mn"), "million")
    | dict.fromkeys(("b", "bn"), "billion")
)
DOZEN = 12

_DIGIT = f"(?:{'|'.join(_UNITS)})"
_BELOW_100 = f"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(_UNITS[1:])}))?|{'|'.join(_TEENS + _UNITS)})"
_SCALE = f"(?:{'|'.join(SCALE_BY_WORD)})"
_WORD = f"(?:{'|'.join(sorted(_VALUE_BY_WORD, key=len, reverse=True))})"

NUMBER_WORDS_PATTERN = rf"(?:no[ -]one|(?:{_WORD}|a[ -]{_SCALE})(?:[ -](?:{_WORD}|{_SCALE}|(?:and|point) {_WORD}))*)"
"""A run of number words, which may contain several numbers. `no one` is matched so that it can be left unchanged."""

NUMBER_WORD_HINT_PATTERN = "|".join(
    [*_VALUE_BY_WORD, *SCALE_BY_WORD, "dozen", "half", "third", "quarter", "fifth", "ninth"]
)
"""Matches the start of a word in every lowercase number or fraction in words."""

_BELOW_1000 = rf"(?:(?:{_BELOW_100}|a(?=[ -]{_SCALE}))(?:[ -]hundred(?:[ -](?:and )?{_BELOW_100}\b(?![ -]hundred))?)?)"
_GROUPS = "".join(
    rf"(?:(?:[ -](?:and )?)??{_BELOW_1000}[ -]{scale})?" for scale in ("trillion", "billion", "million", "thousand")
)
_SPELLED_NUMBER = re.compile(
    rf"(?<!no[ -])\b(?=[a-z])(?:(?P<integer>{_BELOW_100}) point(?P<decimals>(?: {_DIGIT}\b)+)"
    rf"|{_GROUPS}(?:(?:(?<=[a-z])[ -](?:and )?)?\b{_BELOW_1000}\b(?![ -]{_SCALE}))?)"
)
_SCALED_NUMBER = re.compile(rf"(?<![\d.,/])(\d{{1,12}}(?:\.\d{{1,12}})?)((?: {_SCALE}){{1,2}})$")
_GROUPED_NUMBER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)|(?<![\d.,])[1-9]\d?(?:,\d\d)+,\d{3}(?!,?\d)")
_PERIOD_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(,\d+)?")
_DECIMAL_COMMA_NUMBER = re.compile(r"\d+,\d\d?|0,\d+")


def convert_words_to_digits(text: str) -> str:
    """Convert lowercase number words: `two hundred and five` is `205`, but `one and two` is `1 and 2`."""
    return _SPELLED_NUMBER.sub(_format_spelled_number, text)


def spell_number(number: int) -> str:
    """Spell an integer below 100: `forty-two`."""
    if number < 20:
        return (_UNITS + _TEENS)[number]
    return _TENS[number // 10 - 2] + (f"-{_UNITS[number % 10]}" if number % 10 else "")


def expand_scale_word(text: str) -> str:
    """Expand a trailing scale word: `2.5 million` is `2500000`, as `two million` is `2000000`."""
    return _SCALED_NUMBER.sub(_format_scaled_number, text)


def strip_thousands_separators(text: str) -> str:
    """`1,250.5` is `1250.5`, and likewise the Indian `1,00,000`. `1,2,3` and `0,125` are left unchanged."""
    return _GROUPED_NUMBER.sub(lambda match: match[0].replace(",", ""), text) if "," in text else text


def canonicalize_separators(number: str, uses_decimal_comma: bool = False) -> str:
    """Return a run of digits, commas and periods with a decimal point and no grouping, if it is one number.

    `uses_decimal_comma` decides only `1,250` and `1.250`: `2,5`, `1.250,5` and `1,250.5` have one reading.
    """
    if (grouped := _PERIOD_GROUPED_NUMBER.fullmatch(number)) and (uses_decimal_comma or grouped[1]):
        return number.replace(".", "").replace(",", ".")
    if _DECIMAL_COMMA_NUMBER.fullmatch(number) or (uses_decimal_comma and number.count(",") == 1 and "." not in number):
        return number.replace(",", ".")
    return strip_thousands_separators(number)


def _format_spelled_number(match: re.Match[str]) -> str:
    if match["decimals"]:
        decimals = "".join(str(_VALUE_BY_WORD[word]) for word in match["decimals"].split())
        return f"{_parse_integer_words(match['integer'])}.{decimals}"
    return match[0] and str(_parse_integer_words(match[0]))


def _parse_integer_words(words: str) -> int:
    total = group = 0
    for word in words.replace("-", " ").split():
        if word == "hundred":
            group *= 100
        elif word in SCALE_BY_WORD:
            total, group = total + group * SCALE_BY_WORD[word], 0
        else:
            group += 1 if word == "a" else _VALUE_BY_WORD.get(word, 0)
    return total + group


def _format_scaled_number(match: re.Match[str]) -> str:
    value = Decimal(match[1]) * math.prod(SCALE_BY_WORD[word] for word in match[2].split())
    return f"{value.normalize():f}"
