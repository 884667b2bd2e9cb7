"""Finding the answers that an output marks as such, and the end of the model's turn."""

import re
from collections.abc import Iterator
from itertools import islice

from evaltools.text.assertions import (
    find_retraction,
    find_search_start,
    find_sentence_span,
    is_conditional,
    is_disclaimed,
)

_MAX_ANSWER_LENGTH = 2_000
_MAX_CANDIDATE_COUNT = 50
"""Bounds the work on an output that repeats itself up to the token limit."""
_MAX_MARKER_LENGTH = 50
_MAX_MARKER_PREFIX_LENGTH = 24

_LABELS = (
    "answers?|antwort|respuesta|réponse|resposta|risposta|antwoord|ответ|答案|答え|正解|정답"
    r"|(?:correct|best|right) (?:option|choice)s?"
)
_KEYWORDS = (
    *("answer", "boxed", "fbox", "####", "option", "choice", "antwo", "respuesta", "réponse", "sposta", "ответ"),
    *("答", "正解", "정답", "begin_of_box"),
)
ANSWER_HINT_PATTERN = f"(?i){'|'.join(_KEYWORDS)}"
"""Matches every text that has a marked answer, in polars."""

_EMPHASIS = r"[*_]{0,3}"
_MARKER = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s*)|<(?P<tag>(?:final[_ -]?)?answer)>|(?P<token><\|begin_of_box\|>)"
    rf"|(?<![a-z])(?:{_LABELS})(?: final[e]?| correct[ae]?)?(?:{_EMPHASIS}|[\"']|\}}) ?[:：](?:[*_]{{1,3}}(?=\s)|\}})?"
    r"|^[ \t]*(?:#{1,6} |\*\*)(?:the )?(?:final |correct )?answer\**[ \t\r]*$"
    r"|^####(?= *[-$]*[0-9][0-9.,/]*[ \r]*$)"
    r"|\b(?:(?:the|my|our|final|correct|best|right|so|therefore,?|thus,?) \**answers?|^answer"
    r"|(?:correct|best|right) (?:option|choice)s?)"
    rf"(?: (?:choice|option|here|to (?:the|this|your) (?:question|problem)))?{_EMPHASIS}"
    rf" (?:is|are|would be|should be|must be)\b{_EMPHASIS}(?: ?:(?:[*_]{{1,3}}(?=\s))?)?"
    r"|\b(?:antwort (?:ist|lautet)|respuesta (?:correcta |final )?es|réponse (?:correcte |finale )?est"
    r"|resposta (?:correta |final )?é|risposta (?:corretta |finale )?è)\b ?:?"
    r"|答案[是为為][:：]?|答えは|正解は|정답은",
    re.I | re.M,
)
_REJECTED_ANSWER = re.compile(r"(?:wrong|incorrect|previous|your|their|his|her) \Z", re.I)
_COMMENT_ON_ANSWER = re.compile(
    r"(?:(?:not|consistent|(?:in)?correct|wrong|complex|simple)(?![.!]?\s*\Z)|based|complicated|unclear|found"
    r"|straightforward|one of|helpful|useful|clear|different|the same|in (?:document|section|passage)"
    r"|given|rounded|expressed|supported|derived|(?:in|from) the (?:\w+ )?(?:context|document|passage|text))\b",
    re.I,
)
_LEAD_IN = re.compile(r"[\s*_]*(?:as follows\W*)?(?:\n\s*|\Z)")
_DISPLAY_BLOCK = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|```.+?```", re.S)
_JSON_VALUE = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*+)"|(\[[^\[\]]*\]|[^,}\n]*))')
_PYTHON_VALUE = re.compile(r"\s*(?:'([^'\n]*)'|(\[[^\[\]]*\]|[^,}\n]*))")
_JSON_KEY = re.compile(r'answers?" ?:', re.I)
_UNESCAPED_QUOTE = re.compile(r'(?<!\\)"')
_CLAUSE_END = re.compile(r"[,;] (?:but|however|so|yet)\b|;|\Z")
_BOX_SEPARATOR = re.compile(
    r"(?:[ $]|\\[()])*(?:,|(?:, ?)?(?:\\text\{ *)?(?:and|or)(?: *\})?)(?:[ $]|\\[()])*(?:\w ?= ?)?"
)
_BRACE = re.compile(r"\\.|[{}]", re.S)
_UNBRACED_ARGUMENT = re.compile(r"[^\s$]*")
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][rst])(?<!\bMrs)(?<!\.[a-z])[.!?][*_\"”]*\s+(?=[^a-z])|。")

_NEW_TURN = re.compile(
    r"(?:^[ \t]*(?:#{1,6} |\*\*)?|(?<=[.)] ))"
    r"(?:(?:Question|Problem|Q|User|Human|Instruction|Frage|Pregunta|问题)(?: ?[0-9]{1,3})?\** ?[:：]|\[Question\]"
    r"|The following are multiple[ -]choice questions)"
    r"|(?P<token><\|(?:im_start|im_end|endoftext|eot_id|user)\|>|<start_of_turn>)",
    re.M,
)
TURN_HINT_PATTERN = (
    r"(?:Question|Problem|Q|User|Human|Instruction|Frage|Pregunta|问题)[ 0-9*]*[:：\]]|The following are|<\||<start_of"
)
"""Matches every text that `remove_invented_turn` changes. Both polars and `re` accept it."""
_TURN_HINT = re.compile(TURN_HINT_PATTERN)
_INTRODUCTION = re.compile(
    r"\b(?:let me|let's|let us|sure|i'll|i will|we need|here is|here's|here are)\b|\A#|:\Z"
    r"|\A\W*(?:given|context|passage)\W*:",
    re.I,
)


def remove_invented_turn(text: str) -> str:
    """Return `text` up to where the model, having answered, starts another question or another speaker's turn."""
    if not _TURN_HINT.search(text):
        return text
    answer_index = None
    for turn in islice(_NEW_TURN.finditer(text), _MAX_CANDIDATE_COUNT):
        if answer_index is None:
            answer_index = min((marker.end() for marker in _iterate_markers(text)), default=len(text))
        if turn["token"] or turn.start() > answer_index or text.endswith("\n", 0, turn.start()):
            preceding = text[: turn.start()].rstrip()
            # After an introduction, a question is the one that was asked.
            is_restatement = turn.start() < answer_index and _INTRODUCTION.search(preceding[-_MAX_ANSWER_LENGTH:])
            if preceding and (turn["token"] or not is_restatement):
                return preceding
    return text


def iterate_marked_answers(text: str) -> Iterator[str]:
    r"""Yield the marked answers of `text`, last first, with their markup.

    An answer is the content of `\boxed{}` or `<answer>`. After a label such as `Answer:` or "the answer is", it is
    the rest of the line, or else the next line or display block. A disclaimed answer is omitted, a retracted one is
    preceded by its replacement, and one that is conditional or inside a JSON string follows all others.
    """
    deferred_answers, end = [], len(text)
    for marker in islice(_iterate_markers(text), _MAX_CANDIDATE_COUNT):
        following = text[marker.end() : marker.end() + _MAX_ANSWER_LENGTH]
        if not (answer := _read_answer(marker, following).strip()) or _is_disclaimed_statement(marker):
            continue
        if marker["box"]:
            answer = _prepend_adjacent_boxes(answer, text, marker.start())
        if is_conditional(marker) or _is_inside_json_string(marker):
            deferred_answers.append(answer)
            continue
        if '"' not in marker[0] and (retraction := find_retraction(following[: end - marker.end()])):
            if not retraction[0]:
                return
            yield retraction[0]
        yield answer
        end = marker.start()
    yield from deferred_answers


def remove_unasserted_answers(text: str) -> str:
    """Return `text` without the marked answers that it disclaims or withdraws, for a scorer's own rule."""
    for marker in islice(_iterate_markers(text), _MAX_CANDIDATE_COUNT):
        retraction = find_retraction(text[marker.end() : marker.end() + _MAX_ANSWER_LENGTH])
        if retraction and not retraction[0]:
            return text[marker.end() + retraction[1] :]
        if _is_disclaimed_statement(marker):
            end = next(_CLAUSE_END.finditer(marker.string, marker.end(), find_sentence_span(marker)[1])).start()
            text = text[: marker.start()] + " " * (end - marker.start()) + text[end:]
    return text


def get_first_sentence(text: str) -> str:
    """Return the first sentence of `text`. The period of an initial or a title does not end one."""
    return text[: end.start()] if (end := _SENTENCE_END.search(text)) else text


def _iterate_markers(text: str) -> Iterator[re.Match[str]]:
    """Yield the markers, last first. `_MARKER` is slow, so it runs only around `_KEYWORDS`."""
    lowercase = text.replace("İ", "I").lower()  # no other character changes its length
    last_indices = {keyword: lowercase.rfind(keyword) for keyword in _KEYWORDS if keyword in lowercase}
    previous_start = len(text)
    while last_indices and (index := last_indices[keyword := max(last_indices, key=last_indices.__getitem__)]) >= 0:
        last_indices[keyword] = lowercase.rfind(keyword, 0, index)
        if index < previous_start:
            start = find_search_start(text, index, _MAX_MARKER_PREFIX_LENGTH)
            nearby = _MARKER.finditer(text, start, index + _MAX_MARKER_LENGTH)
            if (marker := next((match for match in nearby if match.end() > index), None)) and marker.start() <= index:
                previous_start = marker.start()
                yield marker


def _is_disclaimed_statement(marker: re.Match[str]) -> bool:
    return not marker.lastgroup and is_disclaimed(marker)


def _is_inside_json_string(marker: re.Match[str]) -> bool:
    """Return whether `marker` is in a string that follows the value of an `"answer"` key."""
    text = marker.string
    if (
        '"' in marker[0]
        or text.find('":', 0, marker.start()) < 0
        or not (key := _JSON_KEY.search(text, 0, marker.start()))
    ):
        return False
    # The quote count is 1 inside the key's own value, where a box is the answer.
    quote_count = len(_UNESCAPED_QUOTE.findall(text, key.end(), marker.start()))
    return quote_count > 1 and quote_count % 2 == 1


def _prepend_adjacent_boxes(answer: str, text: str, start: int) -> str:
    r"""Return `1, 2` for the last box of `\boxed{1} or \boxed{2}`, which begins at `start` and holds `answer`."""
    answers, min_index = [answer], max(start - _MAX_ANSWER_LENGTH, 0)
    while (index := text.rfind("\\boxed{", min_index, start)) >= 0:
        argument_index = index + len("\\boxed")
        previous = _read_latex_argument(text[argument_index:start])
        if not (previous and _BOX_SEPARATOR.fullmatch(text, argument_index + len(previous) + 2, start)):
            break
        answers.insert(0, previous.strip())
        start = index
    return ", ".join(dict.fromkeys(answers))


def _read_answer(marker: re.Match[str], following: str) -> str:
    if marker["box"]:
        return _read_latex_argument(following)
    if marker["tag"] or marker["token"]:
        return re.split(rf"</{marker['tag']}>|<\|end_of_box\|>", following, maxsplit=1, flags=re.I)[0]
    if _REJECTED_ANSWER.search(marker.string, max(marker.start() - 12, 0), marker.start()):
        return ""
    if "'" in marker[0] and (value := _PYTHON_VALUE.match(following)):
        return value[1] or value[2] or ""
    if '"' in marker[0] and (value := _JSON_VALUE.match(following)):
        return (value[1] or value[2] or "").replace("\\\\", "\\")
    following = following[lead_in.end() :] if (lead_in := _LEAD_IN.match(following)) else following.lstrip()
    if lead_in and (block := _DISPLAY_BLOCK.match(following)):
        return block[0]
    line = following.partition("\n")[0]
    if not marker[0].rstrip("*_").endswith(":") and _COMMENT_ON_ANSWER.match(line):
        return ""
    # In `**Answer: 36**`, the emphasis opens before the marker.
    return line.replace("**", "", 1) if line.count("**") == 1 and not re.search(r"[\w)]\*\*[\w(]", line) else line


def _read_latex_argument(text: str) -> str:
    if not text.startswith("{"):
        return _UNBRACED_ARGUMENT.findall(text)[0]  # type: ignore[no-any-return]
    depth = 0
    for brace in _BRACE.finditer(text):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return text[1 : brace.start()]
    return ""
