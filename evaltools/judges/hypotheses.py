"""Turning an output into the statements that an entailment model tests."""

import re
from typing import NamedTuple

from evaltools.judges.claims import Claim

_MAX_QUESTION_LENGTH = 300
_MAX_FRAGMENT_WORDS = 6
_AUXILIARY = r"(?:is|are|am|was|were|has|have|had|can|could|will|would|must|should|may|does|do|did)"
_AUXILIARY_PATTERN = re.compile(rf"\b{_AUXILIARY}\b|n['’]t\b")
_PRONOUN = r"(?:i|we|you|he|she|it|they|there)"
_POLARITY_PATTERN = re.compile(rf"(?i)(yes|no)(?:[,:—– ]+{_PRONOUN} {_AUXILIARY}(?:n?['’]t| ?not)?)?[.!]?")
_POLAR_QUESTION_PATTERN = re.compile(rf"(?i)(?:.*[.?!,] +)?({_AUXILIARY}) (?:({_PRONOUN}) )?([^?]+)\??")
_ATTRIBUTION_PATTERN = re.compile(
    r"(?i)^(?:(?:yes|no|sure|certainly), )?(?:(?:according to|based on) the (?:\w+ )?"
    r"(?:context|documents?|passages?|sources?|text|information)(?: provided| given)?, )?"
)


class Hypothesis(NamedTuple):
    sentence: str
    """The text in the output, to quote."""
    text: str
    """The model's input."""
    assertion: str
    """The part of `text` whose words the context should contain."""
    query: str
    """The text for which to select evidence."""
    is_short_answer: bool = False


def shorten_question(request: str) -> str:
    """Return `request` on one line; if it is long, only its last question or its end."""
    request = " ".join(request.split())
    if len(request) > _MAX_QUESTION_LENGTH and (question_end := request.rfind("?") + 1):
        request = re.split(r"(?<=[.!?]) ", request[:question_end])[-1]
    return request[-_MAX_QUESTION_LENGTH:]


def build_hypotheses(claims: list[Claim], question: str) -> list[Hypothesis]:
    """Return a statement for each of `claims`. "Leeds" or "Yes" states something only together with `question`."""
    return [_build_hypothesis(claim, question, is_first=index == 0) for index, claim in enumerate(claims)]


def _build_hypothesis(claim: Claim, question: str, is_first: bool) -> Hypothesis:
    polarity = _POLARITY_PATTERN.fullmatch(claim.text)
    if polarity and (statement := _convert_to_statement(question)):
        text = statement if polarity[1].lower() == "yes" else f"It is false that {statement}"
        return Hypothesis(claim.text, text, statement, statement)
    assertion = _ATTRIBUTION_PATTERN.sub("", claim.text) or claim.text
    if claim.lead_in:
        text = f"{claim.lead_in} {assertion}"
        return Hypothesis(text, text, assertion, text)
    if question and (polarity or _is_fragment(assertion, is_first)):
        text = f'The answer to the question "{question}" is {assertion.rstrip(".")}.'
        return Hypothesis(claim.text, text, assertion, f"{question} {assertion}", is_short_answer=True)
    return Hypothesis(claim.text, assertion, assertion, assertion)


def _is_fragment(text: str, is_first: bool) -> bool:
    """Return whether `text` is a phrase. After the first claim, a final period marks a short sentence."""
    has_terminator = text.endswith((".", "!", "。"))
    max_words = _MAX_FRAGMENT_WORDS if has_terminator else 2 * _MAX_FRAGMENT_WORDS
    return (is_first or not has_terminator) and len(text.split()) <= max_words and not _AUXILIARY_PATTERN.search(text)


def _convert_to_statement(question: str) -> str | None:
    """Convert "Can I pay?" to "You can pay.". Without a pronoun, the leading verb is dropped."""
    if not (match := _POLAR_QUESTION_PATTERN.fullmatch(question)):
        return None
    auxiliary, pronoun, predicate = match.groups()
    if pronoun is None:
        return f"{predicate.strip()}."
    subject = "you" if pronoun.lower() in ("i", "we") else pronoun
    return f"{subject} {auxiliary.lower().replace('am', 'are')} {predicate.strip()}."
