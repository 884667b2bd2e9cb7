"""Detecting a stored run whose message lists were scored without being parsed, as evaltools 0.1.0 did."""

import polars as pl

from evaltools.errors import InputError
from evaltools.scoring.scored import Scored
from evaltools.tables import parsers
from evaltools.tables.records import decode_column
from evaltools.tables.transcripts import MESSAGE_LIST_PATTERN, decode_messages, try_parse_transcript


def reject_unparsed_transcripts(baseline: Scored, candidate: Scored) -> None:
    """Raise InputError if only one of the runs had its transcripts parsed. The difference would look like flips."""
    unparsed_ids = [_find_unparsed_id(run) for run in (baseline, candidate)]
    for side, case_id, other_id in zip(("baseline", "candidate"), unparsed_ids, unparsed_ids[::-1], strict=True):
        other = candidate if side == "baseline" else baseline
        if case_id is not None and other_id is None and "messages" in other.aligned.results.columns:
            raise InputError(
                f'the {side} stores a message list for case "{case_id}" that was not parsed as a transcript, as in '
                "evaltools 0.1.0, so its tool calls were ignored and the runs are not comparable. Score its source "
                "table again into a new directory. If the list is in run.outputs, where run = et.open_run(directory), "
                "et.score(run.cases, run.outputs).save(new_directory) does the same"
            )


def _find_unparsed_id(scored: Scored) -> str | None:
    """Return the id of a case whose `output` is a message list, or whose `messages` hold calls that were ignored."""
    cases, results = scored.aligned
    has_messages = pl.col("messages").is_not_null() if "messages" in results.columns else pl.lit(False)
    candidates = results.filter(pl.col("output").str.contains(r"^\s*\[") & ~has_messages)
    for case_id, output in candidates.filter(pl.col("output").str.contains(MESSAGE_LIST_PATTERN))[
        "id", "output"
    ].rows():
        if decode_messages(output):
            return str(case_id)
    if scored.reader_versions.outputs > 1 or "tool_calls" in results.columns:
        return None
    for frame in (results, cases):
        if frame.schema.get("messages") in (pl.String, parsers.NESTED_JSON_DTYPE):
            for case_id, messages in zip(frame["id"], decode_column(frame["messages"]), strict=True):
                if (transcript := try_parse_transcript(messages)) and transcript.calls:
                    return str(case_id)
    return None
