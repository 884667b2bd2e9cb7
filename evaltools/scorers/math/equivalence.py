"""Whether two mathematical expressions are equivalent. Equal strings and rational numbers need no sympy."""

import re
from fractions import Fraction
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from evaltools.scorers.math.candidates import has_qualifier
from evaltools.scorers.math.estimation import are_certainly_different
from evaltools.scorers.math.worker_pool import compare_in_worker
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.score import UnscorableError
from evaltools.text.numbers import DOZEN, NUMBER_WORDS_PATTERN, SCALE_BY_WORD, convert_words_to_digits

DEFAULT_TIMEOUT = 5.0
MAX_EXPRESSION_LENGTH = 2000

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_LATEX_BY_SYMBOL = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty ", "√": "sqrt"}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm ", "∪": r"\cup ", "θ": r"\theta ", "°": r"^\circ"}
    | {"½": r"\frac{1}{2}", "⅓": r"\frac{1}{3}", "⅔": r"\frac{2}{3}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
    | dict(zip(_SUPERSCRIPTS, "0123456789-", strict=True))
    | dict.fromkeys("€£¥\u200b\u2060\ufeff", "")
)
_FUNCTION_NAMES = "sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln|exp"
_NOT_A_UNIT = rf"(?!(?:{_FUNCTION_NAMES}|dozen|hundred|thousand|[mb]illion|trillion|percent|or|and|i|[ap]\.?m)\b)"
_NOTATION_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\?\$|(?<!\\)\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|(?<!\\)\\!", ""),
        (r"(?<=\d)(?:\{,\}|\\,)(?=\d{3})", ","),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~|\s+", " "),
        (r"^ +|[ .\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]+$", ""),  # also an emoji
        (r"^(-?[1-9]\d{0,2}) (\d{3})$", r"\1\2"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\\(?:mbox|mathrm|textrm|textbf|mathbf|textnormal)\b", r"\\text"),
        (r"\\text\{([ei])\}", r"\1"),
        (r"\\varnothing", r"\\emptyset"),
        (r"(?i)^(-?)infinity$", r"\1\\infty"),
        (r"^\\begin\{(?:align|equation|gather)\w*\*?\}.*= ?(.+?)[ .\\]*\\end\{[\w*]+\}$", r"\1"),
        (r"^\\boxed\{([^{}]*)\}$", r"\1"),
        (r"^\\text\{([^{}]*)\}$", r"\1"),
        (r"^\(([A-Z])\)$", r"\1"),
        # A unit. Outside `\text` it needs a space, and a single letter is a variable.
        (rf"(?<=[\w}})]) *\\text ?\{{ *{_NOT_A_UNIT}[^\W\d][^{{}}]*\}}(?:\^\{{?\d\}}?)?$", ""),
        (rf"(?<=[\d}}])(?: {_NOT_A_UNIT}(?:[a-z]{{3,}}|[cmk][mgl]|ft|in|lb|of)(?:/[a-z]+)?)+(?:\^\{{?\d\}}?)?$", ""),
        (r"(?<=\d) ?\^ ?(?:\\circ|\{\\circ\})$", ""),
        # Plain-text notation.
        (r"\*\*", "^"),
        (r"\^(-?\d{2,}|-\d)", r"^{\1}"),
        (rf"(?<![\\a-zA-Z])(?<!text\{{)({_FUNCTION_NAMES})(?![a-z])", r"\\\1"),
        (r"\\sqrt ?(?:(\d+(?:\.\d+)?)|\(([^()]*)\))", r"\\sqrt{\1\2}"),
    )
)
_SCALES = SCALE_BY_WORD | {"dozen": DOZEN}
_UNSIGNED = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d{1,300})"
_RATIONAL = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<decimal>(?:{_UNSIGNED}(?:\.\d{{1,300}})?|\.\d{{1,300}})(?:[eE][-+]?\d{{1,3}})?)"
    r"(?: ?(?:\\times|\\cdot|[x*]) ?10\^\{?(?P<exponent>-?\d{1,3})\}?)?"
    rf"|(?P<integer>{_UNSIGNED} ?(?=\\frac\{{\d)|{_UNSIGNED} )?(?P<command>\\frac\{{)?(?P<numerator>-?{_UNSIGNED})"
    rf"(?(command)\}}\{{| ?/ ?)(?P<denominator>(?!0){_UNSIGNED})(?(command)\}}))"
    rf"(?:(?P<percent> ?\\?%)| ?(?:\\text\{{ ?)?(?P<scale>{'|'.join(_SCALES)})(?: [a-z]+)* ?\}}?)?"
)
_REPEATING_DECIMAL = re.compile(r"(-?)(\d{0,20})\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}")
_OPTION_LABEL = re.compile(r"\\(?:text|math)\w*\{ ?\(([A-Z])\)[\\ ]*\}(?:\\[ ,;]| )*(?=\S)")
_OPTION_LETTER = re.compile(r"(?:\\text\w*\{)?\(?[A-Z]\)?\}?")
_SI_UNIT = re.compile(r" [msgLNJKVW](?:/[sh])?(?:\^\{?\d\}?)?$")
"""A single letter is a unit only where a number is expected."""
_INSIGNIFICANT_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_TEXT_COMMAND = re.compile(r"\\(?:text(?:rm|bf|it|normal)?|mbox) ?\{([^{}]*)\}")
_QUALIFIER_NOISE = re.compile(r"\\text|[\s${}]|\.\Z")
_WORD_LIST = re.compile(r"(?:[^\W\d_]|[ ,'])+")
_WORD = re.compile(r"(?i)(?=[a-z]*[aeiou])[a-z]{3}|\bno\b")
_NUMERAL_WITH_BASE = re.compile(r"(-?[0-9][0-9A-Z.]*|[A-F][0-9A-F]+) ?_ ?\{?([0-9]+)\}?")


class _Rational(NamedTuple):
    value: Fraction
    is_decimal: bool
    alternative_value: Fraction | None
    """0.25 for `25%`, and 3 for `3 dozen`."""


def are_expressions_equivalent(
    expected: str, actual: str, tolerance: float = 0.0, timeout: float = DEFAULT_TIMEOUT
) -> bool:
    """Return whether two expressions, in LaTeX or plain notation and without prose, are equivalent.

    `tolerance` is the maximum absolute difference of two constants. Raises UnscorableError if the comparison takes
    more than `timeout` seconds. An expression that cannot be parsed equals only the same string.
    """
    if max(len(expected), len(actual)) > MAX_EXPRESSION_LENGTH:
        return expected.split() == actual.split()
    if has_qualifier(expected) or has_qualifier(actual):
        return _QUALIFIER_NOISE.sub("", expected).casefold() == _QUALIFIER_NOISE.sub("", actual).casefold()
    if (label := _OPTION_LABEL.match(actual)) and not _OPTION_LABEL.match(expected):
        actual = label[1] if _OPTION_LETTER.fullmatch(expected) else actual[label.end() :]
    has_text_command = bool(_TEXT_COMMAND.search(expected + actual))
    expected, actual = canonicalize_expression(expected), canonicalize_expression(actual)
    if not actual:
        return False
    if _INSIGNIFICANT_SPACE.sub("", expected) == _INSIGNIFICANT_SPACE.sub("", actual):
        return True
    if (expected_number := _parse_rational(expected)) and (actual_number := _parse_rational(_SI_UNIT.sub("", actual))):
        return _are_rationals_equal(expected_number, actual_number, tolerance)
    # math-verify reads a word as a product of variables, and discards the base of a numeral.
    expected_words, actual_words = _parse_words(expected), _parse_words(actual)
    if expected_words and actual_words and (has_text_command or not all(map(_is_monomial, expected_words))):
        return expected_words == actual_words
    if "_" in expected + actual and (numerals := _parse_numerals(expected, actual)):
        return numerals[0] == numerals[1]
    if are_certainly_different(expected, actual, tolerance):
        return False
    try:
        return compare_in_worker(expected, actual, tolerance, timeout)
    except TimeoutError:
        raise UnscorableError(
            f"comparing {quote_text(actual)} with {quote_text(expected)} exceeded the timeout of {timeout:g} s"
        ) from None


@lru_cache(maxsize=4096)
def canonicalize_expression(text: str) -> str:
    """Return `text` as LaTeX without math delimiters, spacing commands, a currency symbol or a unit."""
    if text.isascii() and text.isdigit():
        return text
    if not text.isascii():
        text = re.sub(f"[{_SUPERSCRIPTS}]+", r"^{\g<0>}", text).translate(_LATEX_BY_SYMBOL)
    for pattern, replacement in _NOTATION_REWRITES:
        text = pattern.sub(replacement, text)
    text = _REPEATING_DECIMAL.sub(_format_repeating_decimal, text)
    is_spelled = re.fullmatch(NUMBER_WORDS_PATTERN, text.lower())
    return convert_words_to_digits(text.lower()) if is_spelled else text.strip()


def _format_repeating_decimal(number: re.Match[str]) -> str:
    sign, integer, decimals, period = number.groups()
    value = (int(f"0{integer}{decimals}") + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(decimals)
    return rf"{sign}\frac{{{value.numerator}}}{{{value.denominator}}}"


def _parse_words(expression: str) -> list[str]:
    """Return the sorted, lowercase items of a comma-separated list of words; empty for any other expression."""
    text = _TEXT_COMMAND.sub(r"\1", expression).casefold()
    return sorted(re.split(" *, *(?:and )?| +and +", text.strip())) if _WORD_LIST.fullmatch(text) else []


def _is_monomial(word: str) -> bool:
    """Return whether `word` is a product of variables, such as `xy` or `abc`."""
    return not _WORD.search(word) or (len(word) > 2 and "".join(sorted(word)) in ascii_lowercase)


def _parse_numerals(*expressions: str) -> list[tuple[str, str]]:
    """Return the digits and base of each expression, if any is a numeral with a base. The default base is 10."""
    values = [expression.rpartition("=")[2].strip() for expression in expressions]
    matches = list(map(_NUMERAL_WITH_BASE.fullmatch, values))
    numerals = [
        (match[1].lstrip("0"), match[2]) if match else (value.lstrip("0"), "10")
        for match, value in zip(matches, values, strict=True)
    ]
    return numerals if any(matches) else []


def _parse_rational(expression: str) -> _Rational | None:
    if not (match := _RATIONAL.fullmatch(expression)):
        return None
    decimal, integer, numerator, denominator = (
        Fraction((match[name] or "0").replace(",", "")) for name in ("decimal", "integer", "numerator", "denominator")
    )
    value = decimal if match["decimal"] else integer + numerator / denominator
    value *= (-1 if match["sign"] == "-" else 1) * Fraction(10) ** int(match["exponent"] or 0)
    alternative_value = value / 100 if match["percent"] else value if match["scale"] == "dozen" else None
    return _Rational(value * _SCALES.get(match["scale"], 1), "." in expression, alternative_value)


def _are_rationals_equal(expected: _Rational, actual: _Rational, tolerance: float) -> bool:
    """Follow math-verify: 25% equals both 25 and 0.25, and a decimal equals a fraction that it rounds at 6 digits."""
    pairs = [(expected.value, actual.value)]
    if (expected.alternative_value is None) != (actual.alternative_value is None):
        pairs.append((expected.alternative_value or expected.value, actual.alternative_value or actual.value))
    return any(
        abs(first - second) <= Fraction(str(tolerance))
        or (
            expected.is_decimal != actual.is_decimal
            and min(first.denominator, second.denominator) > 1
            and round(first, 6) == round(second, 6)
            and abs(first - second) <= abs(first) / 10**5
        )
        for first, second in pairs
    )
