"""The `choice` scorer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, ClassVar

from evaltools.scorers.choice.selection import convert_option_markup, find_selected_options, parse_option_letters
from evaltools.scorers.extraction import ExtractingScorer, build_unextracted_score
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.rows import Case, Result
from evaltools.scorers.score import PASS, Score, UnscorableError
from evaltools.tables import Row, cells, to_list
from evaltools.text.label_mentions import get_label_matcher
from evaltools.text.markup import convert_to_plain_text


@dataclass(frozen=True, kw_only=True)
class Choice(ExtractingScorer):
    """Check that the output selects the option whose letter is the `reference`.

    The last marked answer that holds an option counts; without one, a statement such as "I choose B", a lone letter
    or the only option that is named. With a `choices` column, an option's text counts as its letter. A reference such
    as ``"A, C"`` requires exactly those options. An output that selects nothing fails, and is never guessed.

    Parameters
    ----------
    extract : str or callable, optional
        A pattern or a function that returns the final answer, in place of the answer markers.

    Examples
    --------
    >>> et.scorers.get("choice")({"reference": "A"}, {"output": "A is tempting, but the answer is (C)."}).reason
    'expected A; the output selects C'
    >>> et.scorers.get("choice")({"reference": "B", "choices": ["Venus", "Mars"]}, {"output": "It is Mars."}).passed
    True
    """

    kind: ClassVar[str] = "choice"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    row_columns: ClassVar[tuple[str, ...]] = ("reference", "choices")
    uses_normalization: ClassVar[bool] = True

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return [*super().get_used_columns(columns), *(name for name in columns if name == "choices")]

    def score_row(self, case: Case, result: Result) -> Score:
        choices = parse_choices(case.get("choices"))
        accepted = _parse_references(case["reference"], choices)
        marked_answers, text = self.extract_answers(result)
        selected = find_selected_options(
            convert_option_markup(text),
            map(convert_option_markup, marked_answers),
            choices,
            is_multiple=len(all_letters := frozenset().union(*accepted)) > 1,
        )
        if selected in accepted or selected == all_letters:
            return PASS
        expected = " or ".join(map(_format_letters, accepted))
        if not selected:
            return build_unextracted_score(f"expected {expected}; found no option in {quote_text(result.content)}")
        return Score(0.0, False, f"expected {expected}; the output selects {_format_letters(selected)}")

    def faults(self, case: Row) -> list[str]:
        try:
            _parse_references(case["reference"], parse_choices(case.get("choices")))
        except UnscorableError as error:
            return [str(error)]
        return []


def parse_choices(cell: Any) -> list[str]:
    """Return the plain texts of the options in a `choices` cell: a list, or an object whose keys are letters."""
    if cell is None:
        return []
    options = cells.parse_json_array(cell) if isinstance(cell, str) else cell
    if isinstance(options, Mapping):
        by_letter = {key.upper(): text for key, text in options.items()}
        letters = list(ascii_uppercase[: len(by_letter)])
        # The second form is that of ARC and other Hugging Face datasets.
        options = [by_letter[letter] for letter in letters] if sorted(by_letter) == letters else options.get("text")
    if not isinstance(options, list) or len(options) > len(ascii_uppercase):
        raise UnscorableError(
            f'choices is {quote_text(cell)}; write up to 26 options as a JSON array, like ["Venus", "Mars"]'
        )
    texts = [convert_to_plain_text(cells.parse_verbatim_text(option) or "") for option in options]
    for template in ("{}) ", "({}) ", "{}. ", "{}: "):
        prefixes = [template.format(letter) for letter in ascii_uppercase[: len(texts)]]
        if all(map(str.startswith, texts, prefixes)):
            return list(map(str.removeprefix, texts, prefixes))
    return texts


def _parse_references(reference: str | list[str], choices: list[str]) -> list[frozenset[str]]:
    """Return the letters of each reference."""
    accepted = []
    for text in map(convert_to_plain_text, to_list(reference)):
        letters = parse_option_letters(text, is_multiple=False)
        if not letters and (index := get_label_matcher(tuple(choices)).find_exact_label(text)) is not None:
            letters = frozenset(ascii_uppercase[index])
        if not (letters := letters or parse_option_letters(text) or _parse_labeled_option(text)):
            raise UnscorableError(
                f"the reference {quote_text(text)} is neither an option's letter nor a text in choices; write it "
                "as a letter, like B, or limit this scorer with `where`"
            )
        if choices and max(letters) > ascii_uppercase[len(choices) - 1]:
            raise UnscorableError(
                f"the reference is {max(letters)}, but choices has {len(choices)} options; correct one"
            )
        accepted.append(letters)
    return accepted


def _parse_labeled_option(text: str) -> frozenset[str]:
    """Return the letter of `B) Mars`."""
    label = text.partition(" ")[0]
    return parse_option_letters(label, is_multiple=False) if label.endswith((")", ".", ":")) else frozenset()


def _format_letters(letters: frozenset[str]) -> str:
    return ", ".join(sorted(letters))
