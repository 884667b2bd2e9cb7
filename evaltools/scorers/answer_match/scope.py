"""Which part of an output `answer_match` searches for the reference."""

import re
from collections.abc import Iterable

from evaltools.text.final_answer import get_first_sentence
from evaltools.text.markup import convert_to_plain_text

MAX_BARE_ANSWER_WORDS = 5

_VERDICT = re.compile(r"\W*(?:yes|no|true|false|absolutely|definitely|certainly|maybe)\b(?! [a-z])", re.I)
_CLAUSE_WORD = re.compile(
    r"\b(?:is|are|was|were|can|will|has|have|do|does|i|you|it|we|let|sure|question|depends|above|below)\b|:\s*\Z", re.I
)


def select_answer_scope(marked_answers: Iterable[str], text: str, reference: str) -> str:
    """Return the last marked answer if it is a bare phrase, else `text` from that answer on; all of it without one.

    A marked answer of another kind than `reference` is skipped, because the fact is then stated around it: a "yes",
    or lowercase words where `reference` is a name or a number.
    """
    for answer in marked_answers:
        start, sentence = text.rfind(answer), get_first_sentence(answer)
        if _VERDICT.match(answer) and not _VERDICT.match(reference):
            continue
        if start < 0 or text.startswith(("}", "</"), start + len(answer)):
            return answer
        plain_sentence = convert_to_plain_text(sentence)
        is_lowercase = plain_sentence.islower() and not text.islower() and not re.search("[0-9]", plain_sentence)
        if (
            is_lowercase
            and not reference.islower()
            and not _VERDICT.match(reference)
            and text.endswith("is ", 0, start)
        ):
            continue
        is_list_item = re.match(r"(?:[-*•]|1\.) ", answer) is not None
        is_bare = len(plain_sentence.split()) <= MAX_BARE_ANSWER_WORDS and not _CLAUSE_WORD.search(plain_sentence)
        return sentence if is_bare and not is_list_item else text[start:]
    return text
