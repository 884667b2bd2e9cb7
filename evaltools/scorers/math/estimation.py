"""Telling most unequal expressions apart in floating point, which is a hundred times faster than parsing with sympy.

The evaluator knows only arithmetic, roots and variables. It never proves equivalence, and it declines any notation
that has two readings.
"""

import cmath
import math
import re
from itertools import product

_MAX_MAGNITUDE = 1e9
"""Beyond this, cancellation could cause an error above the margins."""
_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e-4, 1e-5

_TOKEN = re.compile(r"\d+(?:\.\d+)?|\\[a-zA-Z]+|\S")
_AMBIGUOUS_NOTATION = re.compile(
    # A mixed number, digit groups, 1e5, a function call, a word, or 1/2x.
    r"\d ?\\frac|\d[, ]\d{3}(?!\d)|\d \d|\d[eE][-+]?\d|(?<![a-zA-Z\\])[a-zA-Z](?: ?\(|[a-zA-Z]{2})"
    r"|/[\d.]*+ ?[^\s,+)\]-]"
)
_INCOMPLETE_END = re.compile(r"[-+=*/^_{(\\]\Z|\\(?:frac|sqrt|boxed|times|cdot)(?:\{\})?\Z")
_MATRIX_SYNTAX = re.compile(r"\\(?:begin|end)\{[pb]matrix\}")
_CONSTANTS = {r"\pi": complex(cmath.pi), "e": complex(cmath.e), "i": 1j}
_INFINITIES = {r"\infty": complex(_MAX_MAGNITUDE), r"-\infty": complex(-_MAX_MAGNITUDE)}
_LINEAR_SIDE = r"(?:[-+ ]|[\d.]++|\\frac\{\d+\}\{\d+\}|[a-z](?= *+(?:[-+=]|\Z)))++"
_LINEAR_EQUATION = re.compile(f"{_LINEAR_SIDE}={_LINEAR_SIDE}")
_CLOSING_BRACKETS = {"(": ")", "{": "}"}


class _Evaluator:
    """A recursive descent parser. It raises ValueError, IndexError or ArithmeticError on what it cannot evaluate."""

    def __init__(self, expression: str, seed: int) -> None:
        self._tokens, self._seed = ["", *reversed(_TOKEN.findall(expression))], seed

    def evaluate(self) -> complex:
        value = self._read_sum()
        self._expect("")
        return value

    def _accept(self, *tokens: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _expect(self, token: str) -> None:
        if self._tokens.pop() != token:
            raise ValueError

    def _read_sum(self) -> complex:
        value = 0j if self._tokens[-1] in ("+", "-") else self._read_product()
        while sign := self._accept("+", "-"):
            value += self._read_product() * (1 if sign == "+" else -1)
        return value

    def _read_product(self) -> complex:
        value = self._read_power()
        while self._tokens[-1] not in ("", "+", "-", ")", "}"):
            is_division = self._accept("/", "*", r"\cdot", r"\times") == "/"
            value = _check_magnitude(value / self._read_power() if is_division else value * self._read_power())
        return value

    def _read_power(self) -> complex:
        base = self._read_atom()
        if not self._accept("^"):
            return base
        if len(self._tokens[-1]) > 1:
            raise ValueError
        exponent = self._read_atom()
        if exponent != round(exponent.real) and base != abs(base):  # the branch of the root is a convention
            raise ValueError
        return _check_magnitude(base**exponent)

    def _read_group(self) -> complex:
        closing_bracket = _CLOSING_BRACKETS.get(self._tokens.pop())
        value = self._read_sum()
        self._expect(closing_bracket or "invalid")
        return value

    def _read_atom(self) -> complex:
        if self._tokens[-1] in _CLOSING_BRACKETS:
            return self._read_group()
        token = self._tokens.pop()
        if token == r"\frac":
            return _check_magnitude(self._read_group() / self._read_group())
        if token == r"\sqrt" and self._accept("["):
            degree = float(self._tokens.pop())
            self._expect("]")
            if (radicand := self._read_group()).imag:
                raise ValueError
            return complex(math.pow(radicand.real, 1 / degree))
        if token == r"\sqrt":
            return cmath.sqrt(self._read_atom() + 0j)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if len(token) == 1 and token.isalpha() and token not in "EI":
            return complex(0.5 + ord(token.lower()) ** 0.5 * (7 + 30 * self._seed) % 1)
        return _check_magnitude(complex(float(token)))


def _check_magnitude(value: complex) -> complex:
    if not abs(value) < _MAX_MAGNITUDE:
        raise OverflowError
    return value


def _evaluate_items(expression: str, seed: int = 0) -> list[complex] | None:
    """Return the value of a scalar, or of each item of a list, tuple, interval or matrix; None if unknown."""
    items = []
    for part in re.split(r"&|\\\\", _MATRIX_SYNTAX.sub("", expression)):
        if _AMBIGUOUS_NOTATION.search(part):
            return None
        items += re.sub(r"\A[(\[]([^,]*,.*)[)\]]\Z", r"\1", part.strip()).split(",")
    try:
        return [_INFINITIES.get(item.strip()) or _Evaluator(item, seed).evaluate() for item in items]
    except (ValueError, IndexError, ArithmeticError, RecursionError):
        return None


def are_certainly_different(expected: str, actual: str, tolerance: float) -> bool:
    """Return True only if two canonical expressions are not equivalent. False means that sympy must decide."""
    if _INCOMPLETE_END.search(actual) or actual.count("{") != actual.count("}"):
        return True
    if _LINEAR_EQUATION.fullmatch(expected) and _LINEAR_EQUATION.fullmatch(actual):
        return _are_linear_equations_different(expected, actual)
    if "=" in actual and "=" not in expected and not re.search(r"[,;<>]|\\(?:[lgn]e|text)", actual):
        actual = actual.rpartition("=")[2]  # as in math-verify, an equation stands for its last side
    expected_values, actual_values = _evaluate_items(expected), _evaluate_items(actual)
    if expected_values is None or actual_values is None:
        return False

    def has_unmatched(values: list[complex], others: list[complex]) -> bool:
        margin = _ABSOLUTE_MARGIN + tolerance
        return any(
            all(abs(value - other) > margin + _RELATIVE_MARGIN * abs(value) for other in others) for value in values
        )

    return has_unmatched(expected_values, actual_values) or has_unmatched(actual_values, expected_values)


def _are_linear_equations_different(expected: str, actual: str) -> bool:
    """Return whether the differences of the two sides, at two points, are not proportional."""
    residuals = []
    for equation, seed in product((expected, actual), (0, 1)):
        if (sides := _evaluate_items(equation.replace("=", " , "), seed)) is None:
            return False
        residuals.append(sides[0] - sides[1])
    first, second = residuals[0] * residuals[3], residuals[1] * residuals[2]
    return abs(first - second) > _ABSOLUTE_MARGIN + _RELATIVE_MARGIN * abs(first)
