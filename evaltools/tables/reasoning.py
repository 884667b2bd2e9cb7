"""Moving a model's reasoning from `output` to `reasoning`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from evaltools.tables.raw import BLOCK_ROW_COUNT
from evaltools.text.reasoning import REASONING_HINT_PATTERN, TagPair, split_reasoning_blocks


class SplitOutput(NamedTuple):
    """The fields of a result after its reasoning is separated."""

    output: str
    status: str
    reasoning: str | None


ReasoningSplitter = Callable[[str, str, str | None], SplitOutput]


def split_reasoning(output: str, status: str, reasoning: str | None, tags: Sequence[TagPair] = ()) -> SplitOutput:
    """Move the leading reasoning blocks of `output` to the end of `reasoning`. An unclosed block truncates."""
    # Once reasoning has been separated, a stray closing tag is part of the answer.
    answer, blocks, is_unclosed = split_reasoning_blocks(output, tags, allow_unopened=reasoning is None)
    if not reasoning:
        reasoning = reasoning if blocks is None else blocks
    elif blocks and blocks not in reasoning:
        reasoning = f"{reasoning}\n{blocks}"
    return SplitOutput(answer, "truncated" if is_unclosed and status == "ok" else status, reasoning)


def separate_reasoning(outputs: pl.DataFrame, splitter: ReasoningSplitter = split_reasoning) -> pl.DataFrame:
    """Apply `splitter` to the rows of `outputs` that may have a built-in tag."""
    return _split_rows(outputs, outputs["output"].str.contains(REASONING_HINT_PATTERN), splitter)


def separate_custom_reasoning(outputs: pl.DataFrame, tags: Sequence[Sequence[str]] | None) -> pl.DataFrame:
    """Apply `split_reasoning` with a user's pairs of opening and closing `tags` to parsed `outputs`."""
    if not tags:
        return outputs
    pairs = [(opening, closing) for opening, closing in tags]
    has_tag = outputs["output"].str.contains_any([tag for pair in pairs for tag in pair], ascii_case_insensitive=True)
    return _split_rows(outputs, has_tag, partial(split_reasoning, tags=pairs))


def _split_rows(frame: pl.DataFrame, mask: pl.Series, splitter: ReasoningSplitter) -> pl.DataFrame:
    indices = mask.arg_true()
    if indices.is_empty():
        return frame
    if "reasoning" not in frame.columns:
        frame = frame.with_columns(reasoning=pl.lit(None, pl.String))
    names = SplitOutput._fields
    split_blocks = [
        pl.DataFrame([splitter(*row) for row in block.rows()], dict.fromkeys(names, pl.String), orient="row")
        for block in frame.select(names)[indices].iter_slices(BLOCK_ROW_COUNT)
    ]
    return frame.with_columns(frame[column.name].clone().scatter(indices, column) for column in pl.concat(split_blocks))
