"""The `numeric` scorer: the final number of an output against that of its reference."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import product, starmap
from typing import ClassVar

from evaltools.config import NonNegativeFloat
from evaltools.scorers.extraction import ExtractingScorer, build_unextracted_score
from evaltools.scorers.final_number import find_final_term
from evaltools.scorers.math.equivalence import are_expressions_equivalent
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import PASS, Score, UnscorableError
from evaltools.text.final_answer import iterate_marked_answers
from evaltools.text.number_locales import uses_decimal_comma
from evaltools.text.number_parsing import Term

_VARIABLE = re.compile(r"(?<![a-z])(?!e\b)[a-z](?![a-z]| ?[0-9])")


@dataclass(frozen=True, kw_only=True)
class Numeric(ExtractingScorer):
    """Check that the output's final number is within `tolerance` of that of a `reference`.

    The final number is in the last marked answer, or else is the last number of the text. Signs, separators (by the
    case's `language`), fractions, exponents, scale words and times are parsed, and compared without floating-point
    error. An expression or a list is compared as a whole, as by `math`. An output without a number fails; a
    reference without one is an error. Units and percent signs are ignored, and the last number of "18 eggs in 2
    boxes" is 2. "3 dozen" equals both 36 and 3.

    Parameters
    ----------
    tolerance : float, default 0
        The maximum absolute difference.

    Examples
    --------
    >>> et.scorers.get("numeric")({"reference": "1250"}, {"output": "3 + 4 = 7, so it costs $1,250.00."}).passed
    True
    >>> et.scorers.get("numeric")({"reference": "9"}, {"output": "The answer is 36, since 36 / 4 = 9."}).reason
    'expected 9; the final number is 36'
    """

    tolerance: NonNegativeFloat = 0.0

    kind: ClassVar[str] = "numeric"
    version: ClassVar[int] = 3
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("language",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(tolerance=float(self.tolerance))

    @cached_property
    def _exact_tolerance(self) -> Fraction:
        return Fraction(str(self.tolerance))

    def score_row(self, case: Case, result: Result) -> Score:
        has_decimal_comma = uses_decimal_comma(case.get("language"))
        expected = [term for text in case.references if (term := _parse_reference(text, has_decimal_comma))]
        if not expected:
            raise UnscorableError("the reference holds no number; correct it, or limit this scorer with `where`")
        allow_bare_lists = any(term.is_list for term in expected)
        actual = find_final_term(*self.extract_answers(result), has_decimal_comma, allow_bare_lists)
        if actual and any(self._is_match(term, actual) for term in expected):
            return PASS
        within = f" within {self.tolerance:g}" if self.tolerance else ""
        expectation = f"expected {' or '.join(term.text for term in expected)}{within}"
        if actual is None:
            return build_unextracted_score(f"{expectation}; found no number in {quote_text(result.content)}")
        description = f"answer is {quote_text(actual.text)}" if actual.value is None else f"number is {actual.text}"
        return Score(0.0, False, f"{expectation}; the final {description}")

    def _is_match(self, expected: Term, actual: Term) -> bool:
        if expected.is_date:
            return expected.text == actual.text
        if expected.value is not None and actual.value is not None:
            if expected.alternative_value is None and actual.alternative_value is None:
                return self._is_within_tolerance(expected.value, actual.value)
            return any(starmap(self._is_within_tolerance, product(expected.list_values(), actual.list_values())))
        # These cases need no computer algebra, which takes seconds to load.
        if expected.value is not None and (actual.is_list or actual.is_date or _VARIABLE.search(actual.text)):
            return False
        expected_text, actual_text = (
            term.text if term.value is None else str(term.value) for term in (expected, actual)
        )
        return are_expressions_equivalent(expected_text, actual_text, self.tolerance)

    def _is_within_tolerance(self, expected: Fraction, actual: Fraction) -> bool:
        return abs(expected - actual) <= self._exact_tolerance if self.tolerance else expected == actual


@lru_cache(maxsize=4096)
def _parse_reference(reference: str, has_decimal_comma: bool) -> Term | None:
    return find_final_term(iterate_marked_answers(reference), reference, has_decimal_comma, allow_bare_lists=False)
