"""Finding which one of several labels a text names."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from evaltools.text.assertions import find_search_start
from evaltools.text.normalization import fold_text
from evaltools.text.word_lists import DOUBT_PATTERN

_WORD_SEPARATOR = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=\w)")
_ENCLOSING_PUNCTUATION = " \t\n\"'*`.,;:!。"
_SPACED_CHARACTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
"""A letter or digit of a script in which a label must be a whole word."""
_NEGATION_BEFORE = re.compile(
    r"(?:\b(?:not(?! only| just)|never|neither|nor|cannot|nicht|keine?|pas|rather than|instead of"
    r"|far from|hardly|by no means|in no way|(?:is|was|'s) anything but)"
    r"(?: (?:an?|the|be|been|really|very|at all|\w+ly|considered|classified|labell?ed|as|call|say|it|this|is|it's"
    r"|think|seem|look|like|appear|to|contain|express|any))* (?:\w+ or )?|\bnon[- ]|\bno (?:\w+ or )?"
    rf"|\b(?:nothing|(?<!nothing )(?<!no )less than|{DOUBT_PATTERN}) |不是?|非)[\"'(]?\Z"
)
_NEGATED_OPINION = re.compile(
    r"\b(?:(?:not|cannot|never)(?: \w+ly)? (?:think|believe|feel|say|consider|call|describe|classify|label|rate)"
    r"|(?:i|we)(?: \w+ly)? doubt)"
    r"(?: (?!(?:but|so|and|because|since|hence|thus|therefore|than|not|which)\b)[\w']+){0,8} [\"'(]?\Z"
)
"""Negates a label later in the same clause: "I do not think the review is positive"."""
_NEGATION_AFTER = re.compile(
    r"[\"')]? (?:is|would be) (?:wrong|incorrect|not (?:correct|right|the answer))\b"
    # The label is a key or a question, and its value is negative: `"positive": false`, `Positive? No.`
    r"|[\"')]?(?: ?[:=?]| +[-|])\s*[\"']?(?:no|false|null|0(?:\.0+)?%?)[\"']? *(?:[,;!|)}\r\n]|\.(?!\d)|- |\Z)"
)
_CLAUSE_END = re.compile(
    r"[\"')\]]* *(?:[.,;:!?\n(。]|- |\Z|(?:because|since|or|and|(?<=no )(?:it|this|they|there|the))\b)"
)
_STATEMENT_START = re.compile(r"(?:\A|[\n:]|[.!。] |<\w+>)[ \"'(\[]*\Z")
_STATEMENT_END = re.compile(r"[\"')\]]* *(?:[.,;!\n(。]|- |</|\Z|(?:because|since)\b)")
_VERDICT_START = re.compile(
    r"\b(?:(?:sentiment|tone|label|class|category|classification|intent|topic|verdict|review|text|message)"
    r"(?: of (?:the|this) \w+)? is|(?:classif|categori[sz]|label)\w*(?: \w+){0,2} as|i(?:'d| would)? (?:choose|pick))"
    r"(?: \w+ly| overall)? [\"']?\Z"
)
_VERDICT_END = re.compile(rf"{_STATEMENT_END.pattern}| (?:as|overall|although|despite)\b")
_TENTATIVE = re.compile(
    r"\b(?:if|when|(?:could|might|may|some) (?:say|think|argue)|at first|initial\w*|opening)\b[^.\n]*\Z"
)
_CONTRAST = re.compile(r"\b(?:but|however|yet|overall|actually|then|and also)\b")
_LIST_SEPARATOR = re.compile(r"[\"']?[,;][\"' ]*(?:(?:or|and) [\"']?)?")
_FUNCTION_WORDS = frozenset({"a", "i", "no", "none", "other", "in", "on", "it", "or", "and"})
"""These name a label only at the end of a clause: "no" does not in "I have no idea"."""
_CONTEXT_LENGTH = 60


@lru_cache(maxsize=4096)
def canonicalize_label(label: str) -> str:
    """Return a key that is equal for spellings of a label such as `Card_Lost`, `card-lost` and `card lost.`."""
    folded = fold_text(label)
    stripped = folded.rstrip(_ENCLOSING_PUNCTUATION).lstrip(_ENCLOSING_PUNCTUATION.replace(".", ""))
    return _WORD_SEPARATOR.sub(" ", stripped).strip() or folded.strip()


class LabelMatcher:
    """Matches labels as whole words, ignoring case. Of two that overlap, such as `not spam` and `spam`, the longer."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._index_by_key = {key: index for index, label in enumerate(labels) if (key := canonicalize_label(label))}
        self._max_text_length = 2 * max(map(len, labels), default=0) + _CONTEXT_LENGTH

    def find_exact_label(self, text: str) -> int | None:
        """Return the index of the label that is all of `text`."""
        return None if len(text.strip()) > self._max_text_length else self._index_by_key.get(canonicalize_label(text))

    def find_named_labels(self, text: str) -> list[int]:
        """Return the indices of the labels that `text` names and does not negate, in order of appearance.

        If some stand alone as a statement, as in "Positive. It has no negative word", only those count. Next in
        precedence is a verdict, "The sentiment is positive", unless a contrast and another label follow it.
        """
        if (index := self.find_exact_label(text)) is not None:
            return [index]
        text = fold_text(text).replace("n't ", " not ")
        named, standalone, verdicts, verdict_end = [], [], [], 0
        for match in self._iterate_matches(text):
            key, start, end = canonicalize_label(match[0]), match.start(), match.end()
            preceding = text[find_search_start(text, start, _CONTEXT_LENGTH) : start]
            if (
                key not in self._index_by_key
                or _NEGATION_BEFORE.search(preceding)
                or _NEGATED_OPINION.search(preceding)
                or _NEGATION_AFTER.match(text, end)
                or (key in _FUNCTION_WORDS and not _CLAUSE_END.match(text, end))
            ):
                continue
            named.append(self._index_by_key[key])
            separator = _LIST_SEPARATOR.match(text, end)
            is_list_item = separator and self._whole_label.match(text, separator.end())
            if _STATEMENT_START.search(preceding) and _STATEMENT_END.match(text, end) and not is_list_item:
                standalone.append(named[-1])
            elif _is_verdict(preceding, text, end) and not is_list_item:
                verdicts.append(named[-1])
                verdict_end = end
            elif verdicts and _CONTRAST.search(text, verdict_end, start):
                verdicts.append(named[-1])
        return list(dict.fromkeys(standalone or verdicts or named))

    @cached_property
    def _any_label(self) -> re.Pattern[str]:
        """Has no boundary checks, so it finds a possible match several times as fast as `_whole_label`."""
        keys = sorted(self._index_by_key, key=len, reverse=True)
        return re.compile("|".join(r"[\s_-]+".join(map(re.escape, key.split(" "))) for key in keys) or "(?!)")

    @cached_property
    def _whole_label(self) -> re.Pattern[str]:
        # A match may not split a word or a number, such as the 5 of 2.5 or of -5.
        boundary = rf"(?:(?<!{_SPACED_CHARACTER})|(?!{_SPACED_CHARACTER}))"
        start = rf"{boundary}(?!(?<=\d[.,/])\d|(?<=[-.])\d|(?<=\w')\w)"
        return re.compile(rf"{start}(?:{self._any_label.pattern}){boundary}(?!(?<=\d)[.,]\d|[+#])")

    def _iterate_matches(self, text: str) -> Iterator[re.Match[str]]:
        index = 0
        while candidate := self._any_label.search(text, index):
            if match := self._whole_label.match(text, candidate.start()):
                yield match
            index = match.end() if match else candidate.start() + 1


def _is_verdict(preceding: str, text: str, end: int) -> bool:
    return bool(_VERDICT_END.match(text, end) and _VERDICT_START.search(preceding) and not _TENTATIVE.search(preceding))


@lru_cache(maxsize=256)
def get_label_matcher(labels: tuple[str, ...]) -> LabelMatcher:
    """Return a cached matcher for `labels`."""
    return LabelMatcher(labels)
