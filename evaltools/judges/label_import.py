"""Importing a table of labels that were made outside the labeling widget."""

import polars as pl

from evaltools.errors import InputError, format_alternatives
from evaltools.judges.criteria import Criterion
from evaltools.judges.judged_outputs import JudgedOutputs
from evaltools.judges.label_scope import LABEL_KEY_EXPR
from evaltools.judges.labels import build_label_metadata, get_label_task, hash_judged_keys
from evaltools.tables import Row, Source, parsers
from evaltools.tables.columns import load_table, parse_columns, require_column

_COLUMN_PARSERS: dict[str, parsers.ColumnParser] = {
    "id": parsers.parse_identifier,
    "sample": parsers.parse_nonnegative_int,
    "output": parsers.parse_verbatim_text,
    "label": parsers.parse_identifier,
    "audit": parsers.parse_identifier,
}
_BINARY_ALIASES = (("false", "true"), ("fail", "pass"), ("0", "1"))


def import_labels(judged: JudgedOutputs, table: Source, by: str, is_random: bool) -> None:
    """Validate every row of `table`, and then store the labels that are new or have changed."""
    records = _build_label_records(judged, table, by)
    if is_random:
        population_hash = hash_judged_keys(judged)
        records = [record | {"drawn_from": population_hash} for record in records]
    task = get_label_task(judged.judge)
    stored_records = judged.annotation_store.read_latest(task)

    def is_new(record: Row) -> bool:
        stored_record = stored_records.get(record["key"], {})
        return any(stored_record.get(name) != record[name] for name in record.keys() - {"audit", "servers"})

    if new_records := list(filter(is_new, records)):
        judged.annotation_store.add_annotations(task, new_records)


def _build_label_records(judged: JudgedOutputs, table: Source, by: str) -> list[Row]:
    criterion = judged.judge.criterion
    raw_table = load_table(table, "labels", extra_columns=("label", "audit"))
    for column in ("id", "label"):
        require_column(raw_table, column, "a label is joined to its output on id")
    rows = parse_columns(raw_table, _COLUMN_PARSERS, [name for name in _COLUMN_PARSERS if name in raw_table.columns])
    verdicts = {
        (verdict["id"], verdict["sample"]): verdict
        for verdict in judged.verdicts.with_columns(judged.outputs["output"], key=LABEL_KEY_EXPR).to_dicts()
    }
    ambiguous_ids = set(judged.verdicts.filter(pl.col("answer_hash").n_unique().over("id") > 1)["id"])
    records: dict[str, Row] = {}
    for index, row in enumerate(rows.to_dicts()):
        if row["label"] is None:
            continue
        location, case_id = raw_table.format_location(index), row["id"]
        if case_id in ambiguous_ids and row.get("sample") is None:
            raise InputError(f'{location}: case "{case_id}" has several outputs; select one in a sample column')
        verdict = verdicts.get((case_id, row.get("sample") or 0))
        if verdict is None or (row.get("output") or verdict["output"]).split() != verdict["output"].split():
            raise InputError(
                f'{location}: no such output of case "{case_id}" was judged; '
                "use labels for the run that was judged, or remove the row"
            )
        if (label := _parse_label(criterion, row["label"])) is None:
            raise InputError(f'{location}: label is "{row["label"]}"; use {format_alternatives(criterion.labels)}')
        metadata = build_label_metadata(judged.judge, verdict, by, row.get("audit"))
        if records.setdefault(verdict["key"], {"key": verdict["key"], "value": label, **metadata})["value"] != label:
            raise InputError(f'{location}: this output of case "{case_id}" has two labels that differ; keep one')
    return list(records.values())


def _parse_label(criterion: Criterion, text: str) -> str | None:
    """Return the label that `text` names. A binary criterion also accepts false/true, fail/pass and 0/1."""
    aliases: dict[str, str] = {}
    for pair in _BINARY_ALIASES if len(criterion.labels) == 2 else ():
        # If the labels are 1 and 2, then 0 is an error and not an alias.
        if not any(map(criterion.match_label, pair)):
            aliases.update(zip(pair, criterion.labels, strict=True))
    return criterion.match_label(text) or aliases.get(text.casefold())
