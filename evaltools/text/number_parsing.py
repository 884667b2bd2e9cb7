"""Finding the numbers and the mathematical expressions of a text, so that no part of one is read as a number."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from evaltools.text.normalization import EXPONENT_FOLDING
from evaltools.text.numbers import (
    DOZEN,
    NUMBER_WORDS_PATTERN,
    SCALE_BY_WORD,
    SCALE_WORD_BY_SUFFIX,
    canonicalize_separators,
    convert_words_to_digits,
)
from evaltools.text.quantities import UNIT_SYMBOLS

MAX_NUMBER_LENGTH = 1000

_SCALES = (
    SCALE_BY_WORD
    | dict.fromkeys(("millionen", "millions", "millón", "millones", "milioni", "milhão", "milhões", "mio"), 10**6)
    | dict.fromkeys(("milliarde", "milliarden", "milliard", "milliards", "mrd"), 10**9)
    | {"lakh": 10**5, "lakhs": 10**5, "crore": 10**7, "crores": 10**7, "dozen": DOZEN}
)
_HAN_SCALES = (
    {"百": 100, "千": 10**3, "천": 10**3}
    | dict.fromkeys("万萬만", 10**4)
    | dict.fromkeys("億亿억", 10**8)
    | {"兆": 10**12}
)
_DENOMINATORS = {"half": 2, "halves": 2} | {
    name + plural: denominator
    for names, denominator in zip(
        ("third", "quarter fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"), range(3, 11), strict=True
    )
    for name in names.split()
    for plural in ("", "s")
}

_CURRENCY = "[$€£¥₹]"
_UNIT = rf"(?:{UNIT_SYMBOLS}|units?|in|[msgklh])(?![a-z])"
_HAN_NUMBER = re.compile(rf"(?:[0-9][0-9.]*+ ?[{''.join(_HAN_SCALES)}]+)+(?:[0-9]+(?![0-9.]))?")
_HAN_TERM = re.compile(r"[0-9]+(?:\.[0-9]+)?|[^0-9. ]")
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_SPACED_GROUPS = re.compile(r"(?<![\w.,/])[1-9][0-9]{0,2}(?:[ '_][0-9]{3})+(?![0-9/])")
_SEPARATED_DIGITS = re.compile(r"[(\[{]?[0-9]++(?:[.,][0-9]++)++[)\]}]?")
_SPELLED_FRACTION = re.compile(
    rf"\b(?:({NUMBER_WORDS_PATTERN}) and )??"
    rf"(?:(a|{NUMBER_WORDS_PATTERN})[ -]({'|'.join(_DENOMINATORS)})|half(?: an?)?)\b"
)
_NUMBER_WORDS = re.compile(
    # `one` as a pronoun or an article is matched first, so that it can be left unchanged.
    r"\b(?:(?P<pronoun>(?:this|that|the|which|any|each|every|you|me) one(?![ -](?:hundred|thousand|\w+illion))"
    r"|is one of|(?<!only )(?<!just )(?<!exactly )(?<!there is )"
    rf"one (?:way|thing|might|could|can|may|must|should|would)|one moment)|{NUMBER_WORDS_PATTERN}|a(?= dozen))\b"
)
_REWRITES = tuple(
    (hints, re.compile(pattern), replacement)
    for hints, pattern, replacement in (
        # `10 minus 5` is a subtraction; anywhere else the word is a sign.
        (("negative ", "minus "), rf"(?<![0-9)] )\b(?:negative|minus) (?={_CURRENCY}?[0-9])", "-"),
        ((" and a half",), r"(?<=[0-9]) and a half\b", " 1/2"),
        (("usd", "eur", "gbp", "chf", "rs"), r"\b(?:usd|eur|gbp|chf|rs\.?)(?=[0-9])", "$"),
        # The exponent of a unit, as in `9.8 m/s^2`, is not an answer.
        (("^",), rf"(?<![a-z])({_UNIT}|[a-z]{{4,}})\^\(?-?[1-4]\)?(?![0-9])", r"\1"),
        (("/", "·", "*"), rf"(?<=[0-9]) ?(?:[a-z]{{1,3}}(?=/))?(?:[/·*]{_UNIT})+", " unit"),
    )
)
_REWRITE_HINT = re.compile("|".join(re.escape(hint) for hints, _, _ in _REWRITES for hint in hints))
# Without a currency, `5m` may be meters, `300K` kelvin and `2k + 1` an expression.
_SCALE_SUFFIX_HINT = re.compile(r"[0-9] ?[kKmMbB]")
_SUFFIXED_AMOUNT = re.compile(
    rf"({_CURRENCY}[0-9][0-9.,]*+(?: (?=[KMB](?![)-])))?(?=(?i:k|mn?|bn?)\b)"
    r"|[0-9](?: ?(?=[mb]n\b)|(?<=[0-9.][0-9])(?=k\b(?! ?[-+*/^=)]))"
    r"|(?=k [a-z]{3,}s\b|[KMBm] (?i:usd|eur|gbp|dollars|euros)\b)))([A-Za-z]+)"
)

_DECIMAL = r"(?:[0-9]++(?:\.[0-9]++)?|(?<![\w.])\.[0-9]++)"
_MAGNITUDE = rf"{_DECIMAL}(?:e[-+]?[0-9]{{1,3}}\b)?"
_SCALE_WORDS = rf"(?: (?:{'|'.join(_SCALES)})\b)*"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])|[0-9]{1,4}(?:/[0-9]{1,2}/|\.[0-9]{1,2}\.)[0-9]{1,4}(?![0-9])"
_NUMBER = re.compile(
    rf"\(?(?P<minus>-?){_CURRENCY}?(?P<inner_minus>-?)(?:(?P<integer_part>[0-9]+) (?=[0-9]+/[0-9]))?"
    rf"(?P<digits>{_MAGNITUDE})"
    r"(?:(?P<times> ?[x×*] ?10)?\^\(?(?P<power>-?[0-9]{1,3})\)?)?"
    rf"(?: ?/ ?(?P<divisor>{_DECIMAL})|(?P<clock>(?::[0-9]+)+))?%?(?P<scales>{_SCALE_WORDS})\)?"
)
# Before a word, `a` is an article and `i` a pronoun.
_VARIABLE = r"(?<![a-z'])(?:[b-hj-z]|[ai](?! [a-z]{2}))(?![a-z']|-[a-z]{2}|\.[a-z])"
_LITERAL = rf"{_CURRENCY}?-?(?:[0-9]+ (?=[0-9]+/[0-9]))?{_MAGNITUDE}(?::[0-9]+)*%?{_SCALE_WORDS}"
_FUNCTION = r"√(?:\[[0-9]\])?|(?<![a-z])(?:sqrt|sin|cos|tan|log|ln|exp)(?:_[0-9]+)? ?"
_FACTOR = rf"(?:{_FUNCTION}|[-(±]){{0,8}}+(?:{_LITERAL}|[π∞]|(?<![a-z])pi\b|{_VARIABLE})\){{0,8}}+"
_OPERATOR = (
    r" ?(?:\*\*|[-+*×·÷/^±]) ?| ?x ?(?=[0-9])| ?(?=[π√]|pi\b|sqrt)"
    r"|(?=[xyzi](?![a-z])|[a-z] ?[-+^] ?[0-9]|\((?![a-z]{2}))"
)
_EXPRESSION = rf"{_FACTOR}(?:(?:{_OPERATOR}){_FACTOR}){{0,50}}+"
_LIST = rf"{_EXPRESSION}(?:[,;] ?{_EXPRESSION}){{1,50}}+"
_START = r"(?<![a-z_0-9])(?!(?<=[a-z)%.-])-)"
_TERM = re.compile(rf"{_START}(?:(?P<date>{_DATE})|(?P<list>[(\[{{]{_LIST}[)\]}}])|{_EXPRESSION})")
_TERM_OR_BARE_LIST = re.compile(rf"{_START}(?:(?P<date>{_DATE})|(?P<list>[(\[{{]{_LIST}[)\]}}]|{_LIST})|{_EXPRESSION})")
_QUANTITY_CHARACTER = re.compile("[0-9π∞]")


class Term(NamedTuple):
    """A number, a date, an expression, or a list of these."""

    text: str
    start: int
    end: int
    value: Fraction | None = None
    """Set for a number, and for a date that ends with its year."""
    is_date: bool = False
    is_list: bool = False
    alternative_value: Fraction | None = None
    """Another reading: 3 for "3 dozen", where the dozen may be the unit, and 75 for "3/4 or 75%"."""

    def list_values(self) -> list[Fraction]:
        return [value for value in (self.value, self.alternative_value) if value is not None]


def canonicalize_notation(plain_text: str, uses_decimal_comma: bool = False) -> str:
    """Return `plain_text` folded, with ASCII digits, a decimal point, no grouping and no unit exponents."""
    if _SCALE_SUFFIX_HINT.search(text := plain_text):
        text = _SUFFIXED_AMOUNT.sub(lambda amount: f"{amount[1]} {SCALE_WORD_BY_SUFFIX[amount[2].lower()]}", text)
    text = EXPONENT_FOLDING.apply_to_text(text)
    if "  " in text:
        text = re.sub(" +", " ", text)
    if not text.isascii():
        text = _NON_ASCII_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text)
        text = text.replace("٫", ".").replace("٬", ",")
    text = _SPACED_GROUPS.sub(lambda number: re.sub("[ '_]", "", number[0]), text)
    if "," in text or uses_decimal_comma or text.count(".") > 1:
        text = _SEPARATED_DIGITS.sub(lambda number: _canonicalize_digits(number[0], uses_decimal_comma), text)
    if not text.isascii():
        text = _HAN_NUMBER.sub(_expand_han_scales, text)
    return _apply_rewrites(text)


def convert_spelled_numbers(canonical_text: str) -> str:
    """Return the result of `canonicalize_notation` with digits for English numbers and fractions."""
    text = _SPELLED_FRACTION.sub(_format_spelled_fraction, canonical_text)
    return _apply_rewrites(_NUMBER_WORDS.sub(_format_number_words, text))


def iterate_terms(canonical_text: str, allow_bare_lists: bool = False) -> Iterator[Term]:
    """Yield the terms of a result of `canonicalize_notation`. A list needs brackets, unless `allow_bare_lists`."""
    for match in (_TERM_OR_BARE_LIST if allow_bare_lists else _TERM).finditer(canonical_text):
        if _QUANTITY_CHARACTER.search(text := match[0]):
            if match["date"]:
                year = re.split("[-/.]", text)[-1]
                yield Term(text, *match.span(), Fraction(year) if len(year) == 4 else None, is_date=True)
            elif match["list"]:
                yield Term(text, *match.span(), is_list=True)
            else:
                text = _strip_unbalanced_parentheses(text)
                value = parse_number(text)
                dozen_count = value / DOZEN if value and text.endswith("dozen") else None
                yield Term(text, *match.span(), value, alternative_value=dozen_count)


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction | None:
    """Return the exact value of a term that is one number, such as `-$2 1/2 million`; None for any other."""
    if len(text) > MAX_NUMBER_LENGTH or not (match := _NUMBER.fullmatch(text)):
        return None
    value, divisor = Fraction(Decimal(match["digits"])), Fraction(match["divisor"]) if match["divisor"] else 1
    if not divisor or (match["power"] and text.startswith("(")):
        return None
    if match["power"] and value:
        value = value * Fraction(10) ** int(match["power"]) if match["times"] else value ** int(match["power"])
    if match["divisor"]:
        value = value / divisor + int(match["integer_part"] or 0)
    for position, part in enumerate((match["clock"] or "").split(":")[1:], 1):
        value += Fraction(int(part), 60**position)
    for scale in match["scales"].split():
        value *= _SCALES[scale]
    return -value if match["minus"] or match["inner_minus"] else value


def _apply_rewrites(text: str) -> str:
    if _REWRITE_HINT.search(text):
        for hints, pattern, replacement in _REWRITES:
            if any(map(text.__contains__, hints)):
                text = pattern.sub(replacement, text)
    return text


def _canonicalize_digits(match: str, uses_decimal_comma: bool) -> str:
    digits = match.strip("()[]{}")
    uses_decimal_comma = uses_decimal_comma or digits.count(".") > 1  # `1.234.567` has no decimal point
    is_pair = len(digits) == len(match) - 2 and not uses_decimal_comma and len(digits.rpartition(",")[2]) < 3
    return match if is_pair else match.replace(digits, canonicalize_separators(digits, uses_decimal_comma))


def _expand_han_scales(number: re.Match[str]) -> str:
    """`3億5千万` is 350000000: 百 and 千 scale a digit, and larger characters scale the group before them."""
    total = group = digits = Fraction(0)
    for token in _HAN_TERM.findall(number[0][:MAX_NUMBER_LENGTH]):
        if (scale := _HAN_SCALES.get(token)) is None:
            digits = Fraction(token)
        elif scale < 10**4:
            group, digits = group + digits * scale, Fraction(0)
        elif group or digits:
            total, group, digits = total + (group + digits) * scale, Fraction(0), Fraction(0)
        else:
            total *= scale
    return str(total + group + digits)


def _format_number_words(words: re.Match[str]) -> str:
    return words["pronoun"] or ("1" if words[0] == "a" else convert_words_to_digits(words[0]))


def _format_spelled_fraction(fraction: re.Match[str]) -> str:
    integer_part, numerator, denominator = fraction.groups()
    prefix = f"{convert_words_to_digits(integer_part)} " if integer_part else ""
    numerator = convert_words_to_digits("one" if numerator in ("a", None) else numerator)
    return f"{prefix}{numerator}/{_DENOMINATORS[denominator or 'half']}"


def _strip_unbalanced_parentheses(text: str) -> str:
    excess_count = text.count("(") - text.count(")")
    if excess_count > 0:
        return text.removeprefix("(" * excess_count)
    return text.removesuffix(")" * -excess_count)
