"""Whether an output asserts a marked answer, or only supposes, denies or retracts it."""

import re

_MAX_CONTEXT_LENGTH = 200
_BELIEF = r"(?:think|thought|believe|assume|say|claim|argue|guess|expect|conclude|suggest|mean|suspect|sure)[sd]?"
_DISCLAIMER = re.compile(
    r"\b(?:if|whether|unless|suppose|supposing|assuming|at first(?: glance)?,?|initially,?|doubt|unlikely|not true"
    rf"|(?:not|\w+n['’]t|cannot|never|might|often|(?:mistaken|wrong|incorrect|naive|initial)ly|(?:tempt\w+|wrong) to"
    rf"|(?:one|you|some|someone) (?:may|could)|many|some|people|students|others) {_BELIEF})(?: that)?(?: the)? \Z",
    re.I,
)
_CONDITION = re.compile(r"\b(?:if|otherwise|without|had (?:we|it|the))\b", re.I)
_COUNTERFACTUAL = re.compile(r"\bif (?!I |we (?:had|were) to)[^,]*\b(?:were|had)\b", re.I)
_SENTENCE_BOUNDARY = re.compile(r"[.!?]\s|\n|\Z")

_STRONG_CUE = (
    r"(?i:no[,.!]? wait|wait[,.!]+ no|on (?:second thoughts?|(?:further )?reflection)|correction(?=:)|scratch that"
    r"|sorry(?=,? I mean)|(?:I was wrong|my mistake)(?! [a-z]))"
)
_WEAK_CUE = r"(?i:wait|actually|oops|sorry|no(?=[,.!] (?:actually|sorry))|however(?=, \S+ fits better))"
_CUE_END = r"(?:[\s,.:;!…—*]|\b(?i:actually|no|sorry|I think)\b)++"
_REPLACEMENT_VERB = (
    r"(?i:it(?:['’]s| is| should be| must be)(?: actually)?|make that|I meant?|I(?:['’]ll)? (?:choose|go with))"
)
_VALUE = r"(?:[^\s.,!?;]|[.,](?=[0-9]))++"
_PHRASE = rf"(?!not\b){_VALUE}(?: {_VALUE}){{0,3}}"
_NOT_A_REMARK = r"(?!(?i:let|that|this|it|we|yes|none|my|the answer|correct|right)\b|I\b[ '’])"
_RETRACTION = re.compile(
    rf"(?:[.!?,;…—\n]|\s-)[\s*]{{0,4}}+(?:(?i:but|however|hmm|oh),? )?"
    rf"(?:(?P<strong>{_STRONG_CUE})|{_WEAK_CUE}){_CUE_END}"
    r"(?:(?P<withdrawal>(?i:(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    rf"|I made (?:a mistake|an error)))(?:{_CUE_END}(?={_REPLACEMENT_VERB})|\b))?"
    rf"(?:{_NOT_A_REMARK}(?P<preferred>{_PHRASE}) (?:fits|is|seems) "
    r"(?:better(?=[.,!;\n]| than|\s*\Z)|the better|(?(strong)(?:correct|right)|more accurate)\b)"
    # After a weak cue, lowercase words are a remark: "Actually, it is the largest city."
    rf"|(?:{_REPLACEMENT_VERB} |{_NOT_A_REMARK}"
    rf"(?(strong)(?![^.\n]{{0,40}} (?:is|fits|seems|works|holds)\b)|(?={_VALUE}[.!]?\s*\Z)))"
    r"(?(strong)|(?![a-z]|[0-9]\S* \w+ \w))"
    rf"(?!(?i:correct|right|fine|still)\b)(?P<replacement>{_PHRASE})(?=[.,!;\n]|\s*\Z)"
    r"|(?(withdrawal)|(?!)))"
)
_RETRACTION_HINT = re.compile(
    "wait|actually|oops|sorry|thought|reflection|correction|scratch|wrong|mistake|fits better"
)


def find_search_start(text: str, index: int, max_length: int) -> int:
    """Return where to search for a phrase that ends at `index`: within its sentence, and `max_length` before it."""
    start = max(index - max_length, 0)
    return max(start, text.rfind("\n", start, index), text.rfind(". ", start, index))


def is_disclaimed(marker: re.Match[str]) -> bool:
    """Return whether the sentence of `marker` denies the answer, attributes it to others, or is counterfactual."""
    if _DISCLAIMER.search(marker.string, find_search_start(marker.string, marker.start(), 50), marker.start()):
        return True
    return "would" in marker[0] and bool(_COUNTERFACTUAL.search(marker.string, *find_sentence_span(marker)))


def is_conditional(marker: re.Match[str]) -> bool:
    """Return whether `marker` is "the answer would be" in a sentence with a condition."""
    return "would" in marker[0] and bool(_CONDITION.search(marker.string, *find_sentence_span(marker)))


def find_sentence_span(marker: re.Match[str]) -> tuple[int, int]:
    """Return the start and end of the sentence of `marker`, at most `_MAX_CONTEXT_LENGTH` characters from it."""
    text, min_index = marker.string, max(marker.start() - _MAX_CONTEXT_LENGTH, 0)
    preceding = _SENTENCE_BOUNDARY.finditer(text, min_index, marker.start())
    start = max((boundary.end() for boundary in preceding if boundary[0]), default=min_index)
    return start, next(_SENTENCE_BOUNDARY.finditer(text, marker.end(), marker.end() + _MAX_CONTEXT_LENGTH)).start()


def find_retraction(following: str) -> tuple[str, int] | None:
    """Return the replacement answer and the end index of the last retraction in `following`, the text after a marker.

    The replacement is empty if the answer is only withdrawn, as in "Wait, that is wrong."
    """
    if not _RETRACTION_HINT.search(following.lower()) or not (matches := list(_RETRACTION.finditer(following))):
        return None
    return matches[-1]["preferred"] or matches[-1]["replacement"] or "", matches[-1].end()
