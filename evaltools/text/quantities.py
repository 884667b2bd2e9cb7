"""Units, and the notations of one quantity that differ after normalization: `10GB`, `$45.00` and `12.50 kg`."""

import re
from decimal import Decimal

from evaltools.text.numbers import SCALE_BY_WORD, SCALE_WORD_BY_SUFFIX
from evaltools.text.pipeline import Pipeline, Replace

UNIT_SYMBOLS = (
    "[kmμ]g|[kcmμn]m|[mcd]l|[kmgtp]i?b|[kmg]bps|[mμn]s|[kmg]?hz|[kmg]wh?|kj|k?cal|[km]?pa|mol|mah|rpm|mph|kph|lbs?|oz|ft"
    "|yd|mi|mins?|secs?|hrs?|px|am|pm|usd|eur|gbp|chf"
)
"""Lowercase symbols of two or more letters. A single letter after a number is ambiguous: `1990s`, `5G`, `3x`."""
_UNIT_NAMES = (
    "[gmlshvw]|percent|(?:dollar|euro|pound|cent|degree|second|minute|hour|day|week|month|year|mile|ounce|gallon|ton"
    "|tonne|point|volt|watt|(?:kilo|centi|milli)?(?:gram|meter|metre|liter|litre))s?|inch(?:es)?|feet"
)
_TRAILING_ZEROS = r"(?:\.0+|(\.[0-9]*[1-9])0+)"
_CURRENCY_BY_NAME = dict.fromkeys(("usd", "dollar", "dollars"), "$") | dict.fromkeys(("eur", "euro", "euros"), "€")
_SYMBOL_BY_UNIT_NAME = {
    "percent": "%",
    "per cent": "%",
    "degrees celsius": "° c",
    "celsius": "° c",
    "degrees fahrenheit": "° f",
    "fahrenheit": "° f",
} | {
    prefix + name + plural: prefix_symbol + symbol
    for prefix, prefix_symbol in {"": "", "kilo": "k", "centi": "c", "milli": "m"}.items()
    for name, symbol in {"meter": "m", "metre": "m", "gram": "g", "liter": "l", "litre": "l"}.items()
    for plural in ("", "s")
}
UNIT_NAME_PATTERN = "|".join(_CURRENCY_BY_NAME | _SYMBOL_BY_UNIT_NAME)
"""Ungrouped alternatives that `NAMED_AMOUNTS` replaces after a number."""
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_NAMED_AMOUNT = (
    rf"(?-u:\b)(?:{_NUMBER}(?: (?:{UNIT_NAME_PATTERN})|usd|eur)|(?:usd|eur) ?{_NUMBER})(?-u:\b)"
    rf"|[$€£] {_NUMBER}(?:{'|'.join(SCALE_WORD_BY_SUFFIX)})(?-u:\b)"
)
_NUMBER_REGEX = re.compile(r"([0-9][0-9.]*)")


def get_significant_digits(normalized_text: str) -> str | None:
    """Return the digits that every notation of the first number has, or None if there is no number."""
    return number[0].replace(".", "").strip("0") if (number := _NUMBER_REGEX.search(normalized_text)) else None


def expand_scale_suffix(number: str, suffix: str) -> str:
    """Return `50000` for the `number` 50 and the `suffix` k."""
    return f"{(Decimal(number) * SCALE_BY_WORD[SCALE_WORD_BY_SUFFIX[suffix]]).normalize():f}"


def _format_named_amount(amount: str) -> str:
    """`50 dollars`, `usd 50` and `$ 0.05k` are `$ 50`, and `5 kilometers` is `5 km`."""
    prefix, number, suffix = map(str.strip, _NUMBER_REGEX.split(amount))
    if prefix:
        return f"{_CURRENCY_BY_NAME.get(prefix, prefix)} {expand_scale_suffix(number, suffix) if suffix else number}"
    if suffix in _CURRENCY_BY_NAME:
        return f"{_CURRENCY_BY_NAME[suffix]} {number}"
    return f"{number} {_SYMBOL_BY_UNIT_NAME[suffix]}"


NAMED_AMOUNTS = Pipeline(
    Pipeline(Replace(r"([0-9]) €( [^0-9-]| ?$)", "$1 eur$2"), non_ascii_only=True),
    Replace(_NAMED_AMOUNT, _format_named_amount),
)
"""In normalized text, gives a currency or a unit its symbol, and expands the scale suffix of a sum of money."""

AMOUNT_DIGITS = Pipeline(
    Replace(rf"(?-u:\b)([0-9]+)({UNIT_SYMBOLS})(?-u:\b)", "$1 $2"),
    Replace(rf"(\p{{Sc}} -?[0-9]+){_TRAILING_ZEROS}( |$)", "$1$2$3", requires=(".",)),
    Replace(
        rf"((?:^| )-?[0-9]+){_TRAILING_ZEROS}( (?:[%‰°\p{{Sc}}]|(?:{UNIT_SYMBOLS}|{_UNIT_NAMES})(?-u:\b)))",
        "$1$2$3",
        requires=(".",),
    ),
)
"""Separates a unit from its number, and removes the trailing zeros of a number that has a unit or a currency. Any
other number may be a version, and `3.10` is not `3.1`."""

QUANTITY_DIGITS = Pipeline(AMOUNT_DIGITS, Replace(r"((?:^| )-?[0-9]+)\.0+( |$)", "$1$2", requires=(".0",)))
"""`AMOUNT_DIGITS`, and also `45` for `45.00` without a unit."""

AMOUNTS = Pipeline(NAMED_AMOUNTS, AMOUNT_DIGITS)
QUANTITIES = Pipeline(NAMED_AMOUNTS, QUANTITY_DIGITS)
