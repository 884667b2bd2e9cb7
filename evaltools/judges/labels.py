"""Stored labels on judged outputs, and joining them to the verdicts of one judge version."""

from datetime import UTC, datetime

import polars as pl

from evaltools.errors import InputError, format_alternatives
from evaltools.judges.base import Judge
from evaltools.judges.inputs import get_judged_output_columns
from evaltools.judges.judged_outputs import JudgedOutputs
from evaltools.judges.label_scope import LABEL_KEY_EXPR, get_case_id, matches_servers
from evaltools.tables import Row, hash_json

_LABEL_SCHEMA = pl.Schema(dict.fromkeys(["key", "truth", "stored_label", "by", "audit"], pl.String))


def get_label_task(judge: Judge) -> str:
    return f"label:{judge.name}"


def _get_verdict_task(judge: Judge) -> str:
    return f"verdict:{judge.name}:{judge.version}"


def _get_server_field(judge: Judge) -> Row:
    return {"servers": judge.servers} if judge.servers else {}


def build_label_metadata(judge: Judge, verdict: Row, by: str, audit: str | None = None) -> Row:
    """Return the fields stored with a label. They include the verdict, so the label calibrates later runs too."""
    if by not in ("human", "model"):
        raise InputError(f'by must be "human" or "model", got {by!r}')
    return {
        "id": verdict["id"],
        "by": by,
        "audit": audit or f"{datetime.now(UTC):%Y-%m-%d}",
        "judged": {judge.version: verdict["label"]},
        **_get_server_field(judge),
    }


def hash_judged_keys(judged: JudgedOutputs) -> str:
    """Return a hash that identifies the population from which a random sample of labels was drawn."""
    return hash_json(judged.table.select(LABEL_KEY_EXPR).to_series().to_list())


def _load_stored_verdicts(judged: JudgedOutputs) -> dict[str, str]:
    """Return this judge version's label for each labeled output that it has judged in any run, by key."""
    judge, servers = judged.judge, judged.judge.servers
    label_records, verdict_records = (
        [record for record in judged.annotation_store.read_history(task) if matches_servers(record, servers)]
        for task in (get_label_task(judge), _get_verdict_task(judge))
    )
    embedded = ((record["key"], record.get("judged", {}).get(judge.version)) for record in label_records)
    appended = {record["key"]: record["value"] for record in verdict_records}
    return {key: label for key, label in embedded if label is not None} | appended


def store_verdicts(judged: JudgedOutputs) -> None:
    """Store this judge version's verdicts on outputs that were labeled under another, for use in later runs."""
    judge, store = judged.judge, judged.annotation_store
    missing_keys = store.read_latest(get_label_task(judge)).keys() - _load_stored_verdicts(judged).keys()
    verdicts = judged.table.select(key=LABEL_KEY_EXPR, value="label").drop_nulls()
    new_verdicts = verdicts.filter(pl.col("key").is_in(list(missing_keys))).unique("key", maintain_order=True)
    if new_verdicts.height:
        server_field = _get_server_field(judge)
        store.add_annotations(_get_verdict_task(judge), [row | server_field for row in new_verdicts.to_dicts()])


def _load_labels(judged: JudgedOutputs) -> pl.DataFrame:
    """Return each label as `truth`, with this judge version's `stored_label` for the same output, if any."""
    judge, store = judged.judge, judged.annotation_store
    rows, stored_verdicts = [], _load_stored_verdicts(judged)
    for key, record in store.read_latest(get_label_task(judge)).items():
        if (truth := judge.criterion.match_label(record["value"])) is None:
            raise InputError(
                f'{store.file_path} contains the label "{record["value"]}" for {judge.name}, whose labels are now '
                f"{format_alternatives(judge.criterion.labels)}; pass another file as labels="
            )
        rows.append((key, truth, stored_verdicts.get(key), record.get("by"), record.get("audit")))
    return pl.DataFrame(rows, schema=_LABEL_SCHEMA, orient="row")


def join_labels(judged: JudgedOutputs) -> pl.DataFrame:
    """Return `judged.table` with each output's `truth`, `truly_passed`, and whether it was `drawn` at random."""
    criterion = judged.judge.criterion
    is_passing = {label: criterion.is_passing_label(label) for label in criterion.labels}
    table = judged.table.with_columns(key=LABEL_KEY_EXPR)
    table = table.join(_load_labels(judged).drop("stored_label"), on="key", how="left", maintain_order="left")
    # The full history is read, so that relabeling an output shared by two runs does not remove it from this sample.
    history, population_hash = (
        judged.annotation_store.read_history(get_label_task(judged.judge)),
        hash_judged_keys(judged),
    )
    sampled_keys = [record["key"] for record in history if record.get("drawn_from") == population_hash]
    return table.with_columns(
        truly_passed=pl.col("truth").replace_strict(is_passing, default=None, return_dtype=pl.Boolean),
        drawn=pl.col("key").is_in(sampled_keys),
    )


def load_labeled_verdicts(judged: JudgedOutputs) -> pl.DataFrame:
    """Return `id, key, truth, by, audit, label` of each output with a label and a verdict of this judge version."""
    current_verdicts = judged.table.select("label", key=LABEL_KEY_EXPR).unique("key")
    rows = _load_labels(judged).join(current_verdicts, on="key", how="left", maintain_order="left")
    ids = pl.Series("id", map(get_case_id, rows["key"]), pl.String)
    label = pl.coalesce("label", "stored_label")
    return rows.select(ids, "key", "truth", "by", "audit", label=label).drop_nulls("label")


def build_calibration_evidence(judged: JudgedOutputs) -> Row:
    """Return the `judge` entry of a scorer's spec in scoring.json."""
    judge = judged.judge
    is_passing = judge.criterion.is_passing_label
    labeled_outputs = join_labels(judged).drop_nulls("truth")
    return {
        "version": judge.version,
        "models": judge.models,
        **_get_server_field(judge),
        "results": get_judged_output_columns(judge),
        "checked": {
            row["key"]: [is_passing(row["label"]), is_passing(row["truth"]), row["by"]]
            for row in load_labeled_verdicts(judged).sort("key").to_dicts()
        },
        "labels": [list(row) for row in labeled_outputs.select("id", "sample", "truly_passed", "drawn").rows()],
    }
