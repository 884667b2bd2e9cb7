"""Converting the annotation records that `et.vote` writes to match records."""

import os
import re
from pathlib import Path

from evaltools.errors import InputError, format_alternatives
from evaltools.runs import store
from evaltools.runs.jsonl import JsonlContent
from evaltools.tables import Row, Source, dump_json
from evaltools.tables.loaders import load_raw_table, parse_jsonl
from evaltools.tables.raw import RawTable

VOTE_TASK = "vote"
WINNER_IF_A_FIRST = {"A": "model_a", "B": "model_b", "TIE": "tie"}
WINNER_IF_B_FIRST = {"A": "model_b", "B": "model_a", "TIE": "tie"}
_WINNERS_BY_FIRST_SIDE = {"model_a": WINNER_IF_A_FIRST, "model_b": WINNER_IF_B_FIRST}
_COPIED_COLUMNS = ("prompt_id", "model_a", "model_b", "shown_first", "time", "length_a", "length_b", "cluster")
_RECORD_COLUMNS = {"format", "task", "key", "time"}
_OPTIONS_BY_COLUMN = {
    "format": [str(store.FORMAT)],
    "task": [VOTE_TASK],
    "value": list(WINNER_IF_A_FIRST),
    "shown_first": list(_WINNERS_BY_FIRST_SIDE),
}


def decode_vote(vote: Row) -> Row:
    """Return the match columns that a vote determines. Its `value` names a position on screen, not a model."""
    winner = _WINNERS_BY_FIRST_SIDE[vote["shown_first"]][vote["value"]]
    return {
        "match_id": vote["key"],
        "shown_first": vote["shown_first"],
        "winner": winner,
        "winner_a_first" if vote["shown_first"] == "model_a" else "winner_b_first": winner,
        "evaluator": "human",
        "metadata": dump_json({"voter": vote.get("voter")}),
    }


def load_annotation_file(source: Source) -> RawTable | None:
    """Load `source` if it is an annotation file, which may have any suffix and a last line that a crash truncated."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).expanduser()).is_file():
        return None
    if not os.access(path, os.R_OK):  # `load_table` reports it
        return None
    with path.open("rb") as file:
        is_annotation_file = re.search(rb'{"format":\d+,"task":', file.read(32))
    return parse_jsonl(JsonlContent.from_file(path).iter_lines(), str(path)) if is_annotation_file else None


def has_annotation_records(table: RawTable) -> bool:
    return table.columns.keys() >= _RECORD_COLUMNS


def convert_vote_records(table: RawTable) -> RawTable:
    """Return the current vote of each voter on each match as a match log, omitting retracted votes."""
    # `columns={"value": "winner"}` renames the positions, which are still not winners.
    columns = {"value": table.columns.get("winner", [None] * len(table.row_numbers))} | table.columns
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # A vote with a damaged `task` is selected by its `shown_first`, so that it raises an error and is not dropped.
    index_by_key = {
        record["key"]: index
        for index, record in enumerate(records)
        if record["task"] == VOTE_TASK or record.get("shown_first")
    }
    indices = [index for index in index_by_key.values() if records[index]["value"] not in (None, "")]
    if not indices:
        raise InputError(f"{table.name} contains no votes; collect some with et.vote")
    matches: list[Row] = []
    match_id_by_match: dict[tuple[object, ...], object] = {}
    for index in indices:
        vote, location = records[index], table.format_location(index)
        for name, options in _OPTIONS_BY_COLUMN.items():
            if str(vote.get(name)) not in options:
                raise InputError(
                    f"{location}: {name} is {dump_json(vote.get(name))}; use {format_alternatives(options)}"
                )
        match = (vote.get("prompt_id"), vote.get("model_a"), vote.get("model_b"))
        if match_id_by_match.setdefault(match, vote.get("match_id")) != vote.get("match_id"):
            raise InputError(
                f'{location}: the outputs for "{match[0]}" differ from those in an earlier vote on {match[1]} and '
                f"{match[2]}; rank arena.votes(path), which has only the votes on the current outputs"
            )
        matches.append({name: vote.get(name) for name in _COPIED_COLUMNS if name in vote} | decode_vote(vote))
    match_columns = load_raw_table(matches, table.name, ()).columns
    row_numbers = [table.row_numbers[index] for index in indices]
    return RawTable(table.name, match_columns, row_numbers, "records", table.location_unit)
