"""The `math` scorer."""

from dataclasses import dataclass
from typing import ClassVar

from evaltools.config import NonNegativeFloat, PositiveFloat
from evaltools.scorers.extraction import ExtractingScorer, build_unextracted_score
from evaltools.scorers.math.equivalence import DEFAULT_TIMEOUT, are_expressions_equivalent
from evaltools.scorers.math.extraction import extract_expression
from evaltools.scorers.reasons import quote_text, quote_texts
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import PASS, Score
from evaltools.text.final_answer import iterate_marked_answers


@dataclass(frozen=True, kw_only=True)
class Math(ExtractingScorer):
    r"""Check that the output's final answer is mathematically equivalent to the `reference`, using math-verify.

    The final answer is the last marked one, or else the last expression. Both sides may be LaTeX or plain notation:
    numbers, expressions, equations, intervals, sets, tuples and matrices. Units are ignored, and 25% equals both 25
    and 0.25. An output without an expression fails. An unsimplified answer passes, even one that restates the problem.

    Parameters
    ----------
    tolerance : float, default 0
        The maximum absolute difference between two constants.
    timeout : float, default 5
        The seconds allowed for one symbolic comparison. A row that exceeds it is unscored.
    extract : str or callable, optional
        A pattern or a function that returns the final answer, in place of the answer markers.

    Examples
    --------
    >>> et.scorers.get("math")({"reference": r"\frac{1}{2}"}, {"output": r"So it is $\boxed{0.5}$."}).passed
    True
    """

    tolerance: NonNegativeFloat = 0.0
    timeout: PositiveFloat = DEFAULT_TIMEOUT

    kind: ClassVar[str] = "math"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(tolerance=float(self.tolerance), timeout=float(self.timeout))

    def score_row(self, case: Case, result: Result) -> Score:
        references = [_extract_reference(text) for text in case.references]
        actual = extract_expression(*self.extract_answers(result))
        if actual and any(
            are_expressions_equivalent(text, actual, self.tolerance, self.timeout) for text in references
        ):
            return PASS
        expected = f"expected {quote_texts(references, ' or ')}"
        if not actual:
            return build_unextracted_score(f"{expected}; found no expression in {quote_text(result.content)}")
        return Score(0.0, False, f"{expected}; the final answer is {quote_text(actual)}")


def _extract_reference(reference: str) -> str:
    """Return the marked answer of a worked solution, or else all of `reference`."""
    return extract_expression(iterate_marked_answers(reference), "") or reference
