"""Which mentions of the reference do not assert it: negated, doubted, bounded, or one of several guesses."""

import math
import re
from collections.abc import Sequence

from evaltools.scorers.answer_match.canonical_forms import Spelling
from evaltools.text.word_lists import (
    DOUBT_PATTERN,
    NORMALIZED_NEGATION_PATTERN,
    OBLIGATION_PATTERN,
    REQUIREMENT_PATTERN,
)

MARKER = "\x07"
"""Replaces each mention of the reference. Normalized text contains no control characters."""
_WORDS_AFTER_NEGATION = (
    "a|an|the|in|on|at|by|from|to|be|been|called|named|located|actually|really|[a-z]{3,}ed by|written|made"
    "|built|born|held|take|takes|cost|have|es|en|e|в"
)
_IT_IS = "(?:it|this|that) (?:is|was|s)"
_NEGATED_MENTION = re.compile(
    rf"(?<! none)(?<! why) (?:{NORMALIZED_NEGATION_PATTERN}|unlike|{DOUBT_PATTERN}"
    rf"|(?:(?:dont|do not) (?:think|believe)|doubt)(?: that)? {_IT_IS})(?: (?:{_WORDS_AFTER_NEGATION})){{0,3}} {MARKER}"
    rf"| (?:some|many|people|might|often) (?:say|think|believe|assume|guess)(?: that)?(?: {_IT_IS})? {MARKER} but"
    rf"|{MARKER} (?:(?:is|was|are|were)(?: not|nt) (?:the|it|correct|right)|is (?:wrong|incorrect)"
    r"|で は (?:な い|あ り ま せ ん)|[이가] 아 [니닙]) "
)
_BOUNDED_MENTION = re.compile(
    r"(?<! no)(?<! not) (?:(?:more|less|fewer|greater|longer|shorter|higher|lower|older|younger) than"
    r"|(?<!spread )(?<!paid )(?<!split )over|under|above|below|exceeds?|[<>]|between(?: [$€£])? [0-9.]+ and)"
    rf"(?: [$€£])? {MARKER}"
)
_OPEN_ENDED_MENTION = re.compile(
    rf"{MARKER} (?:\+(?! (?:[$€£] )?[0-9]|tax|vat|shipping)"
    r"|or (?:more|less|fewer|greater|longer|shorter|higher|lower|above|below|over|under)(?! than)"
    r"|and (?:above|over|up)(?! to))(?= )"
)
_OBLIGATION = re.compile(rf" (?:{OBLIGATION_PATTERN}) ")
# After another word, the bound states a rule: "Give at least 30 days' notice", "orders of at least $50".
_INCLUSIVE_BOUND = re.compile(
    r"(?:\A| (?:answer|is|are|was|were|s|takes?|took|lasts?|costs?|probably|likely))"
    rf" (?:at (?:least|most)|no (?:less|fewer) than|[≤≥])(?: [$€£])? {MARKER}"
)
_REQUIREMENT = re.compile(rf" (?:{REQUIREMENT_PATTERN}) ")
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_RANGE = re.compile(
    rf"(?<! in) (?:(?P<lower>{_NUMBER}) (?:to|or)(?: [$€£])? {MARKER}"
    rf"|{MARKER} (?:to|or)(?: [$€£])? (?P<upper>{_NUMBER})(?= ))| between(?: [$€£])? {MARKER} and"
)
_TRANSITION = re.compile(r" (?:from(?: \S+){0,2}|by(?: [$€£])?)\Z")
_MAX_TRANSITION_LENGTH = 40
_HYPHENATED_RANGE = re.compile(rf"(?<![\w.-])({_NUMBER})[-–]({_NUMBER})")
_YEAR = re.compile("[12][0-9]{3}")
_BOUNDED_YEAR = re.compile(rf" (?:before|after|prior to) {MARKER}")
_HEDGED_GUESSES = re.compile(
    # Real alternatives are not guesses: "Pay with either PayPal or a card", "It may be paid by PayPal or card".
    r"(?:(?:\A| (?:answer|is|was|s|probably)) either| (?:maybe|possibly|perhaps)"
    r"| (?:could|might|may) be(?! (?:[a-z]+ed|made|paid|sent|done|found|bought) )) (?:\S+ ){0,4}?"
    rf"(?:{MARKER} (?:\S+ ){{0,2}}?or |or {MARKER} )"
)
_BARE_GUESSES = re.compile(rf" (?:{MARKER} or (.+)|(.+) or {MARKER}) ")
_LANDMARK_MENTION = re.compile(
    # "In the south of France" is in France.
    rf"(?:(?<! the)|(?<= to the)) (?:(?:north|south)(?:east|west)?|east|west) of(?: the)? {MARKER}"
)
_PREFIX_BY_PLACE = dict.fromkeys(
    ("york", "jersey", "mexico", "zealand", "hampshire", "england", "orleans", "brunswick", "guinea"), "new"
) | {"wales": "new south", "virginia": "west", "sudan": "south", "ireland": "northern", "samoa": "american"}
"""With the prefix, the name is that of another place. No rule separates these from New Delhi or East London."""
_MENTION_WITH_NUMBER = re.compile(rf"{MARKER} ([0-9]\S*)")
_QUANTITY = re.compile(rf"(?:[$€£] )?(-?{_NUMBER})")
_MAX_NEGATION_WORDS = 12
_NO_AS_INTERJECTION = re.compile(r"(?ai:\bno)(?:\s*[,.:;!—–]| -)")


def remove_inexact_mentions(reference: Spelling, marked_answer: str, spellings: Sequence[Spelling], output: str) -> str:
    """Remove "more than 30 days", "north of Paris", "Paris or Lyon", and "Nicklaus (5)" for "Nicklaus (6)".

    `spellings` are those of all references, which may be listed as alternatives.
    """
    if reference.omitted_numbers:
        marked_answer = _MENTION_WITH_NUMBER.sub(
            lambda mention: mention[0] if mention[1] in reference.omitted_numbers else mention[1], marked_answer
        )
    quantity = _QUANTITY.match(reference.text)
    if not any(f" {other.text} " in marked_answer for other in spellings):
        if not quantity:
            marked_answer = _remove_guesses(reference, marked_answer, output)
        elif not _YEAR.fullmatch(reference.text):  # "1914 to 1918" states when it began and when it ended
            marked_answer = _remove_range_limits(quantity, marked_answer, output)
    if not quantity:
        if prefix := _PREFIX_BY_PLACE.get(reference.text):
            marked_answer = marked_answer.replace(f" {prefix} {MARKER}", " ")
        return _LANDMARK_MENTION.sub(" ", marked_answer)
    if _YEAR.fullmatch(reference.text):
        marked_answer = _BOUNDED_YEAR.sub(" ", marked_answer)
    if not _REQUIREMENT.search(marked_answer):
        marked_answer = _INCLUSIVE_BOUND.sub(" ", marked_answer)
    if not _OBLIGATION.search(marked_answer):
        marked_answer = _OPEN_ENDED_MENTION.sub(" ", marked_answer)
    return _BOUNDED_MENTION.sub(" ", marked_answer)


def _remove_guesses(reference: Spelling, marked_answer: str, output: str) -> str:
    if " or " not in marked_answer:
        return marked_answer
    # After a comma or with another word count, the alternative is another name: "DNA, or deoxyribonucleic acid".
    guesses = None if "," in output or "(" in output else _BARE_GUESSES.fullmatch(marked_answer)
    if guesses and (guesses[1] or guesses[2]).count(" ") == reference.text.count(" "):
        return ""
    return _HEDGED_GUESSES.sub(" ", marked_answer)


def _remove_range_limits(quantity: re.Match[str], marked_answer: str, output: str) -> str:
    """Remove a mention of `quantity` in an ascending pair. A descending one is a score or a ratio: "won 3 to 1"."""

    def replace_range(pair: re.Match[str]) -> str:
        if pair["upper"] and quantity.end() < len(quantity.string):  # it may be a conversion: "100°C or 212°F"
            return pair[0]
        if _TRANSITION.search(pair.string, max(pair.start() - _MAX_TRANSITION_LENGTH, 0), pair.start()):
            return pair[0]
        lower, upper = float(pair["lower"] or quantity[1]), float(pair["upper"] or quantity[1])
        is_percentage = " or " in pair[0] and math.isclose(100 * lower, upper, rel_tol=0.02)  # "0.417 or 41.7%"
        return " " if "between" in pair[0] or (lower < upper and not is_percentage) else pair[0]

    # Normalization has removed the hyphen of a range, so its other limit is beside the mention.
    if ranges := [pair for pair in _HYPHENATED_RANGE.findall(output) if float(pair[0]) < float(pair[1])]:
        lower_limits, upper_limits = map(set, zip(*ranges, strict=True))
        words = marked_answer.split(" ")
        marked_answer = " ".join(
            word
            for previous, word, following in zip(["", *words], words, [*words[1:], ""], strict=False)
            if word != MARKER or not (previous in lower_limits or following in upper_limits)
        )
    return _RANGE.sub(replace_range, marked_answer)


def has_unnegated_match(marked_answer: str, output: str) -> bool:
    # "No, Paris" negates nothing, but normalization has removed its comma.
    if " no " in marked_answer and _NO_AS_INTERJECTION.search(output):
        marked_answer = marked_answer.replace(" no ", " ")
    # A negation is at most `_MAX_NEGATION_WORDS` before its mention, so the search skips the text before that.
    head, marker, tail = marked_answer.partition(MARKER)
    context = " ".join(["", *head.rsplit(" ", _MAX_NEGATION_WORDS + 1)[1:]])
    return MARKER in _NEGATED_MENTION.sub(" ", context + marker + tail)
