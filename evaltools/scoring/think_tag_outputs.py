"""The outputs of a stored run as reasoning reader version 1 (evaltools 0.1.0) parsed them: only `<think>` is a tag.

Its stored scores follow from these outputs, so a run is loaded and verified with them. Scoring it again, and
comparing it with a newer run, use the current reader.
"""

import re
from dataclasses import replace

import polars as pl

from evaltools.runs import Run, store
from evaltools.tables.loaders import parse_jsonl
from evaltools.tables.read import parse_outputs
from evaltools.tables.reasoning import SplitOutput

_OPENING_TAG = re.compile(r"\s*<think(?:ing)?>")
_CLOSING_TAG = re.compile(r"</think(?:ing)?>\s*")
_UNOPENED_CLOSING_TAG = re.compile(r"</think>(?:(?<=\n</think>)|\n)\s*")
_ANY_TAG = re.compile("</?think(?:ing)?>")


def read_think_tag_outputs(run: Run, cases: pl.DataFrame) -> pl.DataFrame:
    """Return `run.get_current_outputs(cases)` under reasoning reader version 1."""
    if "reasoning" not in run.attempts.columns:  # no output has a tag
        return run.get_current_outputs(cases)
    table = parse_jsonl(run.jsonl_content.iter_lines(), str(run.directory / store.RAW_OUTPUTS_FILENAME))
    reparsed_run = replace(run)
    vars(reparsed_run)["attempts"] = parse_outputs(
        table, require_unique=False, is_stored=True, splitter=_split_think_tags
    )
    return reparsed_run.get_current_outputs(cases)


def _split_think_tags(output: str, status: str, reasoning: str | None) -> SplitOutput:
    end = 0
    while (opening := _OPENING_TAG.match(output, end)) and (closing := _CLOSING_TAG.search(output, opening.end())):
        end = closing.end()
    if reasoning is None and "<think" not in output and (closing := _UNOPENED_CLOSING_TAG.search(output)):
        end = closing.end()
    if opening:
        end, status = len(output), "truncated" if status == "ok" else status
    if end and reasoning is None:
        reasoning = _ANY_TAG.sub("", output[:end]).strip()
    return SplitOutput(output[end:], status, reasoning)
