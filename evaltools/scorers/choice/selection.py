"""Which options of a multiple-choice question an output selects."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from string import ascii_uppercase

from evaltools.text.final_answer import remove_unasserted_answers
from evaltools.text.label_mentions import get_label_matcher
from evaltools.text.markup import convert_to_plain_text

_OPTION_NOUN = r"(?i:option|choice|letter|alternative|answer)s? "
_CONTINUATION = r"is|was|seems|and|or|because|since|as|which|would be|fits|matches|the|given|here|based|due|for|if|but"
_LETTER = (
    r"(?:[(\[][A-Za-z][)\]]"
    # Before a word, A is an article and I a pronoun. `E.g.`, `C++` and `B-cell` are not options.
    rf"|(?:(?<![\w°'’.-])|(?<=[选择])|(?<=')(?<!\w'))(?![AI] (?!(?:{_CONTINUATION})\b)[^\W\d])"
    r"[A-Z](?![^\W\u3040-\u9fff]|['’]\w|[+#]|[-.]\w| ?[=^*] ?\w)\)?)"
)
_SEPARATOR = (
    r"(?:,? or (?:maybe|possibly|perhaps) |[\"'], ?[\"']| ?[,;/&+、] ?(?:and |or )?| (?:and|or|und|oder|et|ou|y|o) |和"
    r"|(?<=[A-Z]) (?=[A-Z])| (?=[(\[]))"
)
_REJECTION = (
    r" (?:(?:is|are|was|(?:would|can) be|seems)(?: both| all)?"
    r"(?:n't| (?:not|wrong|incorrect|false|too|ruled out|eliminated|excluded|a (?:common )?(?:trap|distractor)))"
    r"|(?:does ?n[o'’]t|can(?:no|['’])t) (?:fit|work|apply|match|hold|be))"
)
_OPTION = rf"(?:{_OPTION_NOUN})?{_LETTER}"
_OPTIONS = rf"(?P<options>{_OPTION}(?:{_SEPARATOR}{_OPTION}(?![\"']? (?:is|was|would|has|does)\b)){{0,25}})"

_ADVERB = (
    r"(?:(?i:most |almost )?(?i:both|either|indeed|therefore|thus|(?!un|hardly|rarely|wrong|in[ci]|mis)[a-z]{2,}ly)"
    r",? )?"
)
_LEADING_OPTIONS = re.compile(rf"(?:[\s:\"'“]|\[(?=[\"']))*(?:la |a |die )?{_ADVERB}{_OPTIONS}")
_ONLY_OPTIONS = re.compile(rf"\W*?{_OPTIONS}\W*")
_LOWERCASE_OPTIONS = re.compile(rf"\W*(?:{_OPTION_NOUN})?(?P<options>[a-z](?:{_SEPARATOR}[a-z])*)(?:\W*\Z|[.),] )")
_ADJACENT_LETTERS = re.compile(r"\W*([A-Z]{2,10})\b")
_SELECTION_STATEMENT = re.compile(
    r"(?<!not )(?<!n't )(?<!never )\b(?i:choose|chose|select|pick|go(?:ing)? with|opt for|say|it(?:'s| is| must be)"
    r"|(?:correct|right|best|closest|final|my) (?:\w+ ){0,2}(?:is|are|would be)|corresponds? to|matches"
    r"|(?:seems|appears|has) to be"
    r'|(?:answer|choice|option|selection)"? ?[:=-])'
    rf':?\s+"?{_ADVERB}{_OPTIONS}'
)
_CONCLUSION = re.compile(
    rf"(?:\b(?i:therefore|thus|hence|so),? (?:[^.\n]{{1,80}} is (?=\(?[A-Z]\)))?|选择?){_OPTIONS}"
    r"(?:(?<=\))(?![^\n]*\b(?:is|are|not)\b)[^\n]*+|[.。]?)\s*\Z"
)
_REMAINING_OPTION = re.compile(
    rf"\b(?:left with|leaves(?: us with)?):?\s+{_ADVERB}(?P<options>{_OPTION})(?!\)?{_SEPARATOR}{_OPTION})"
)
# Before a noun, the word is part of the option's text: "Type I error: incorrect rejection".
_REJECTED_LINE = re.compile(
    r"[.:]?[^\n.]{0,60}?(?:[-–—:(] ?(?i:incorrect|wrong)\b(?! (?!because|since|as\b)[a-z])|[❌✗])"
)
_APPROVED_LINE = re.compile(
    r"(?m)^[-*• ]*(?:[✅✓✔]\W*)?\(?(?P<options>[A-Z])[.):] "
    r"(?:[^\n]*(?:[✅✓✔]|[-–—:(] ?(?i:correct)\b)[^\w\n]*$|(?<=[✅✓✔] .. ))"
)
_APPROVAL_STATEMENT = re.compile(
    rf"{_OPTIONS}(?: \([^()\n]{{1,80}}\))?(?: is| are| seems| fits|:| -) (?:the |my )?(?:only |most |final )?"
    r"(?:correct|right|best|answer|true|accurate|appropriate)\b"
)
_LABELED_OPTION = re.compile(
    rf"(?m)(?:{_OPTION_NOUN}|(?<!\S)(?=\([A-Z]\))|^[-*• ]*(?=[A-Za-z][.):](?:\s|$)))"
    rf"(?P<options>{_LETTER}|[a-z](?=[.):]))"
)
_OPTION_LINE = re.compile(r"(?m)^[-*• ]*\(?([A-Z])(?:[.):](?!\S)|$)")
_REJECTION_REGEX = re.compile(_REJECTION)
_NEGATION_BEFORE = re.compile(r"(?i)(?:\bnot|n't|\bnor|neither|eliminate|rule out)(?: be)? \Z")
_OPTION_END = re.compile(r"(?<=[)\]])|[.:,]| [-–—(]| (?:because|since)")
_CORRECTION = re.compile(r"(?i)\b(?:wait|actually|correction|on second thought)\b")
_FULL_WIDTH_TABLE = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_MAX_SHORT_ANSWER_LENGTH = 300
"""In a longer text, an option's text may be only a step of the reasoning."""
_JSON_SELECTION = re.compile(r'(?i)"(?:\w+_)?(?:choice|option|selection)" ?: ?"\(?([A-Z])\)?"')
_ANGLE_BRACKETED_LETTER = re.compile("<([A-Z])>")
_NO_OPTION = re.compile(r"(?i)\W*(?:none|neither) of\b")


def convert_option_markup(text: str) -> str:
    """Return `text` as plain text, with `(B)` for a `<B>` that is not an HTML tag."""
    return convert_to_plain_text(
        _ANGLE_BRACKETED_LETTER.sub(r"(\1)", text) if "<" in text and "</" not in text else text
    )


def find_selected_options(
    text: str, marked_answers: Iterable[str], choices: Sequence[str] = (), is_multiple: bool = False
) -> frozenset[str]:
    """Return the uppercase letters that the plain `text` selects; empty if it selects none.

    The first of `marked_answers` that holds an option decides. `choices` are the options' texts, in order.
    `is_multiple` means that several options are right, so that `AC` is two letters.
    """
    valid_letters = frozenset(ascii_uppercase[: len(choices) or None])
    text = text if text.isascii() else text.translate(_FULL_WIDTH_TABLE)
    if '":' in text and 'answer"' not in text.lower() and len(values := _JSON_SELECTION.findall(text)) == 1:
        marked_answers = [values[0], *marked_answers]
    for marked_answer in marked_answers:
        answer = marked_answer.translate(_FULL_WIDTH_TABLE)
        if letters := _read_marked_answer(answer, choices, valid_letters, is_multiple):
            return letters | _read_further_lines(text, answer) if is_multiple else letters
        if _NO_OPTION.match(answer):
            return frozenset()
    return _match_option_text(text, choices) or _search_prose(
        remove_unasserted_answers(text), choices, valid_letters, is_multiple
    )


def _read_marked_answer(
    answer: str, choices: Sequence[str], valid_letters: frozenset[str], is_multiple: bool
) -> frozenset[str]:
    correction = _CORRECTION.search(answer)
    return (
        _match_option_text(answer, choices)
        or (_search_prose(answer[correction.end() :], (), valid_letters, is_multiple) if correction else None)
        or _read_leading_options(answer, is_multiple) & valid_letters
        or _search_prose(answer, choices, valid_letters, is_multiple)
    )


def _read_further_lines(text: str, answer: str) -> frozenset[str]:
    """Return the other options of a list that has one on each line, if `answer` is its first line."""
    _, is_own_line, following = text.rpartition(f"\n{answer}\n")
    matches = takewhile(bool, map(_OPTION_LINE.match, following.splitlines() if is_own_line else ()))
    return frozenset(match[1] for match in matches if match)


def parse_option_letters(text: str, is_multiple: bool = True) -> frozenset[str]:
    """Return the letters of a text that has nothing else, such as `c`, `(C)`, `A, C` or `AC`; else none."""
    if match := _ONLY_OPTIONS.fullmatch(text) or _LOWERCASE_OPTIONS.fullmatch(text):
        return _get_letters(match)
    is_adjacent = is_multiple and _ADJACENT_LETTERS.fullmatch(text.rstrip(" .)]\n"))
    return _read_adjacent_letters(text) if is_adjacent else frozenset()


def _get_letters(match: re.Match[str]) -> frozenset[str]:
    return frozenset(re.findall(r"\b[A-Z]\b", re.sub(r" [yo] ", " ", match["options"]).upper(), re.ASCII))


def _read_adjacent_letters(text: str) -> frozenset[str]:
    """Read `ACD`. A word such as `NO` or `DNA` has a letter after J."""
    match = _ADJACENT_LETTERS.match(text)
    return frozenset(match[1] if match and max(match[1]) <= "J" and len(set(match[1])) == len(match[1]) else ())


def _match_option_text(text: str, choices: Sequence[str]) -> frozenset[str]:
    """Return the option whose text is all of `text`. A lone letter is a letter, even if it is an option's text."""
    if not choices or parse_option_letters(text, is_multiple=False):
        return frozenset()
    index = get_label_matcher(tuple(choices)).find_exact_label(text)
    return frozenset(() if index is None else ascii_uppercase[index])


def _read_leading_options(text: str, is_multiple: bool) -> frozenset[str]:
    if match := _LEADING_OPTIONS.match(text) or _LOWERCASE_OPTIONS.match(text):
        if _REJECTION_REGEX.match(text, match.end()):
            return frozenset()
        # In "A) 4 and C) 8", each letter is followed by its option's text.
        further_letters = re.findall(r"(?:,|;| and| or) \(?([A-Z])[).] ", text) if is_multiple else []
        return _get_letters(match).union(further_letters)
    return _read_adjacent_letters(text) if is_multiple else frozenset()


def _search_prose(
    text: str, choices: Sequence[str], valid_letters: frozenset[str], is_multiple: bool
) -> frozenset[str]:
    """Apply the rules for a text without an answer marker, from the most explicit to the least."""
    statements = sorted(
        (
            (match.end(), letters)
            for pattern in (_SELECTION_STATEMENT, _APPROVAL_STATEMENT)
            for match in pattern.finditer(text)
            if not _is_rejected(match) and (letters := _get_letters(match) & valid_letters)
        ),
        key=lambda statement: statement[0],
    )
    if statements:
        return frozenset().union(*(letters for _, letters in statements[0 if is_multiple else -1 :]))
    for pattern in (_CONCLUSION, _APPROVED_LINE, _REMAINING_OPTION):
        if letters := _find_unrejected_letters(pattern, text) & valid_letters:
            return letters
    labeled = _find_unrejected_letters(_LABELED_OPTION, text) & valid_letters
    lone_letters = [
        parse_option_letters(line, is_multiple) & valid_letters for line in text.splitlines() if len(line) < 60
    ]
    if letters := frozenset().union(*lone_letters):
        return letters
    leading = _LEADING_OPTIONS.match(text)
    # The options are enumerated in order. In "B. Mars", followed by remarks on A and C, the first line is the answer.
    line_letters = _OPTION_LINE.findall(text)
    is_enumeration = (
        len(set(line_letters)) > 1 and (line_letters[0] == min(line_letters) or " is too " in text.partition("\n")[0])
    ) or re.search(r"(?s)\A\W*A[.)] .* \(?B[.)] ", text)
    if leading and _OPTION_END.match(text, leading.end()) and not is_enumeration:
        if _REJECTED_LINE.match(text, leading.end()):
            return frozenset()
        return _read_leading_options(text, is_multiple) & valid_letters
    if len(labeled) > 1:  # a list of all options selects none
        return labeled if is_multiple and labeled != valid_letters else frozenset()
    conclusion = text if len(text) <= _MAX_SHORT_ANSWER_LENGTH else text.rstrip().rpartition("\n")[2]
    if labeled or not choices or len(conclusion) > _MAX_SHORT_ANSWER_LENGTH:
        return labeled
    indices = get_label_matcher(tuple(choices)).find_named_labels(conclusion)
    return frozenset(ascii_uppercase[index] for index in indices if is_multiple or len(indices) == 1)


def _find_unrejected_letters(pattern: re.Pattern[str], text: str) -> frozenset[str]:
    return frozenset().union(*(_get_letters(match) for match in pattern.finditer(text) if not _is_rejected(match)))


def _is_rejected(match: re.Match[str]) -> bool:
    preceding = match.string[max(0, match.start() - 20) : match.start()]
    return bool(_REJECTION_REGEX.match(match.string, match.end("options")) or _NEGATION_BEFORE.search(preceding))
