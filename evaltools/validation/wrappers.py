"""Perturbations that wrap an answer as models do: in reasoning, in Markdown, or after a list of the options."""

import re
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from string import ascii_uppercase

from evaltools.scorers.choice.selection import parse_option_letters
from evaltools.scoring.recommendation import recommend_scorer
from evaltools.tables import Row, to_list
from evaltools.text.label_mentions import canonicalize_label

INCORRECT_WRAPPERS = ("only_in_reasoning", "option_swapped", "option_only_listed", "option_rejected")
CORRECT_WRAPPERS = ("reasoning", "markdown", "options_listed")

_MIN_OPTION_COUNT = 4
_MAX_LISTED_DISTRACTOR_COUNT = 3
_FORMAT_COLUMNS = ("json_schema", "bullets", "token_budget", "constraints")
_PLAIN_PHRASE = re.compile(r"\w[^\n*_`\\$<]{0,200}")


def find_options_by_capability(rows: list[Row]) -> dict[str, list[str]]:
    """Return the possible answers of each capability whose references are option letters or a set of labels."""
    references: defaultdict[str, list[str]] = defaultdict(list)
    for case in rows:
        references[case["capability"]] += to_list(case.get("reference"))[:1]
    options = {}
    for capability, texts in references.items():
        scorer_name = recommend_scorer(texts) if texts else None
        if scorer_name == "choice":
            last_letter = max(letter for text in texts for letter in parse_option_letters(text))
            options[capability] = list(
                ascii_uppercase[: max(ascii_uppercase.index(last_letter) + 1, _MIN_OPTION_COUNT)]
            )
        elif scorer_name == "classification":
            options[capability] = sorted({canonicalize_label(text): text.strip() for text in texts}.values())
    return options


def wrap_answers(
    case: Row, reference: str, wrong_answer: str | None, options: list[str], is_english: bool, rng: Random
) -> Iterator[tuple[str, str]]:
    """Yield the name and the output of each wrapper that certainly keeps `reference` correct, or makes it wrong.

    `wrong_answer` is a known-incorrect output, if there is one, and `options` are the possible answers.
    """
    references = to_list(case.get("reference"))
    excluded = {canonicalize_label(text) for text in references}
    excluded |= {letter.lower() for text in references for letter in parse_option_letters(text)}
    distractors = [option for option in options if canonicalize_label(option) not in excluded]
    distractors = rng.sample(distractors, min(len(distractors), _MAX_LISTED_DISTRACTOR_COUNT))
    wrong_answer = distractors[0] if distractors else wrong_answer
    if case.get("token_budget") is None:
        yield "reasoning", f"<think>\nMaybe: {wrong_answer or 'unknown'}\nLet me check.\n</think>\n\n{reference}"
    if wrong_answer:
        yield "only_in_reasoning", f"<think>\nMaybe: {reference}\nLet me check.\n</think>\n\n{wrong_answer}"
    if distractors:
        yield "option_swapped", distractors[0]
    if any(case.get(name) is not None for name in _FORMAT_COLUMNS):
        return
    if _PLAIN_PHRASE.fullmatch(reference):
        yield "markdown", f"**{reference}**"
    if distractors and is_english:
        listing = _list_options(sorted([reference, *distractors]))
        if not case.get("must_not_contain"):
            yield "options_listed", f"{listing}\n\nAnswer: {reference}"
        yield "option_only_listed", f"{listing}\n\nAnswer: {distractors[0]}"
        yield "option_rejected", f"At first {reference} looks right, but the answer is {distractors[0]}."


def _list_options(options: list[str]) -> str:
    lines = (f"{option}) possible" if len(option) == 1 and option.isalpha() else f"- {option}" for option in options)
    return "\n".join(["The options are:", *lines])
