"""Separating a model's reasoning from its answer, in the forms that open models use."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from evaltools.errors import InputError

TagPair = tuple[str, str]
"""The literal text that opens a reasoning block, and the text that closes it."""

_TEMPLATE_TAGS: tuple[TagPair, ...] = (
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
)
"""A chat template may put the opening tag of these in the prompt, so that the output has only the closing tag."""
_PROMPTED_TAGS: tuple[TagPair, ...] = tuple(
    (f"<{name}>", f"</{name}>") for name in ("thinking", "reasoning", "scratchpad")
)
_EQUIVALENT_CLOSING_TAGS = dict.fromkeys(("</think>", "</thinking>"), "</think(?:ing)?>") | {
    "<|channel|>final<|message|>": r"<\|channel\|>final[^<]{0,20}(?:<\|constrain\|>[^<]{0,20})?<\|message\|>"
}

REASONING_HINT_PATTERN = r"[<\[◁]/?(?i:think|thought|reasoning|scratchpad|seed:|mm:)|<\||<channel\||assistantfinal"
"""Matches every text that has a built-in tag. Both polars and `re` accept it."""
_REASONING_HINT = re.compile(REASONING_HINT_PATTERN)

# OpenAI's Harmony format, after a server has removed its special tokens.
_STRIPPED_HARMONY = re.compile(r"\s*analysis(.*?)assistantfinal\s*", re.S)
_HARMONY_HEADER = re.compile(
    r"\s*(?:<\|start\|>assistant)?(?:(?=<\|channel\|>analysis)|<\|channel\|>final<\|message\|>)"
)
_CONTROL_TOKEN = re.compile(
    r"<\|start\|>assistant|<\|(?:end|return|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>"
)
_MENTION_PREFIX = re.compile(r"(?:[\w,] |[`'\"(])\Z")


class ReasoningSplit(NamedTuple):
    """An output's answer and its reasoning, which is None if there is no block."""

    answer: str
    reasoning: str | None
    is_unclosed: bool = False


class _Syntax(NamedTuple):
    opening: re.Pattern[str]
    """Group `i + 1` matches the tag that `closings[i]` closes."""
    closings: list[re.Pattern[str]]
    unopened_closing: re.Pattern[str]


@lru_cache(maxsize=16)
def _compile_syntax(custom_tags: tuple[TagPair, ...]) -> _Syntax:
    tags = (*custom_tags, *_TEMPLATE_TAGS, *_PROMPTED_TAGS)
    return _Syntax(
        re.compile("|".join(f"({re.escape(opening)})" for opening, _ in tags), re.I),
        [re.compile(_EQUIVALENT_CLOSING_TAGS.get(closing, re.escape(closing)), re.I) for _, closing in tags],
        re.compile("|".join(re.escape(closing) for _, closing in (*custom_tags, *_TEMPLATE_TAGS)), re.I),
    )


def parse_reasoning_tags(tags: object) -> list[list[str]]:
    """Return a user's `reasoning_tags` as lists, or raise InputError."""

    def is_tag_pair(pair: object) -> bool:
        return (
            isinstance(pair, list | tuple)
            and len(pair) == 2
            and all(isinstance(tag, str) and tag.strip() for tag in pair)
        )

    if not isinstance(tags, list | tuple) or not all(map(is_tag_pair, tags)):
        raise InputError(
            f'reasoning_tags must be a list of opening and closing tags, such as [["<plan>", "</plan>"]]; got {tags!r}'
        )
    return [list(pair) for pair in tags]


def may_have_reasoning(text: str) -> bool:
    """Whether `REASONING_HINT_PATTERN` matches `text`."""
    has_delimiter = "<" in text or "[" in text or "◁" in text or "assistantfinal" in text
    return has_delimiter and _REASONING_HINT.search(text) is not None


def split_reasoning_blocks(text: str, tags: Sequence[TagPair] = (), allow_unopened: bool = True) -> ReasoningSplit:
    """Split the leading reasoning blocks from `text`. An unclosed block extends to the end.

    `tags` are recognized in addition to the built-in ones. With `allow_unopened`, a text without an opening tag is
    split at its first closing tag, unless it only mentions that tag.
    """
    if stripped_harmony := _STRIPPED_HARMONY.match(text):
        return ReasoningSplit(text[stripped_harmony.end() :], stripped_harmony[1].strip())
    syntax, blocks = _compile_syntax(tuple(tags)), []
    index = header.end() if (header := _HARMONY_HEADER.match(text)) else 0
    while opening := syntax.opening.match(text, _skip_whitespace(text, index)):
        closing = syntax.closings[(opening.lastindex or 1) - 1].search(text, opening.end())
        blocks.append(text[opening.end() : closing.start() if closing else None])
        if closing is None:
            return ReasoningSplit("", _join_blocks(blocks, syntax), is_unclosed=True)
        index = closing.end()
    if not index and allow_unopened and (closing := _find_unopened_closing(text, syntax)):
        blocks, index = [text[: closing.start()]], closing.end()
    if not index:
        return ReasoningSplit(text, None)
    return ReasoningSplit(_CONTROL_TOKEN.sub("", text[index:]).lstrip(), _join_blocks(blocks, syntax))


def remove_reasoning(text: str) -> str:
    """Return `text` without any reasoning block, leading or not, and without the text before a stray closing tag."""
    syntax, parts, index = _compile_syntax(()), [], 0
    text = split_reasoning_blocks(text).answer
    while opening := syntax.opening.search(text, index):
        parts.append(text[index : opening.start()])
        closing = syntax.closings[(opening.lastindex or 1) - 1].search(text, opening.end())
        index = closing.end() if closing else len(text)
    return syntax.unopened_closing.split("".join([*parts, text[index:]]))[-1]


def _skip_whitespace(text: str, index: int) -> int:
    while text[index : index + 1].isspace():
        index += 1
    return index


def _find_unopened_closing(text: str, syntax: _Syntax) -> re.Match[str] | None:
    closing = syntax.unopened_closing.search(text)
    if closing is None or syntax.opening.search(text, 0, closing.start()):
        return None
    start, end = closing.span()
    if text.endswith("\n", 0, start) or text.startswith(("\n", "\r\n"), end):
        return closing
    is_in_json = text.lstrip().startswith(("{", "[", "```")) and text.count('"', 0, start) % 2 == 1
    return None if is_in_json or _MENTION_PREFIX.search(text, max(start - 2, 0), start) else closing


def _join_blocks(blocks: list[str], syntax: _Syntax) -> str | None:
    texts = (_CONTROL_TOKEN.sub("", syntax.opening.sub("\n", block)).strip() for block in blocks)
    return "\n".join(filter(None, texts)) if blocks else None
