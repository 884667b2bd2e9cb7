"""Labeled pairs: cases with outputs known to be correct or incorrect, split into a tuning and a held-out set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from evaltools.errors import InputError
from evaltools.tables import Source, hash_json, parsers, sort_by_id
from evaltools.tables.columns import load_table, parse_columns, require_column
from evaltools.tables.raw import Cells, SourceFormat
from evaltools.tables.read import parse_cases, parse_outputs
from evaltools.tables.records import canonicalize_column, serialize_rows
from evaltools.validation.perturbations import generate_perturbations

_TRUE_LABELS = ("true", "yes", "pass", "right", "1", "1.0")
_FALSE_LABELS = ("false", "no", "fail", "wrong", "0", "0.0")
_NEAR_MISS_PERTURBATIONS = ["negated", "number_changed", "entity_swapped"]


@dataclass(frozen=True)
class LabeledPairs:
    """Three frames with aligned rows. A scorer receives `cases` and `outputs`, which do not contain the label."""

    cases: pl.DataFrame
    outputs: pl.DataFrame
    table: pl.DataFrame
    """`id, cluster, held_out, label`, and the input, reference and output."""

    @property
    def content_hash(self) -> str:
        """The hash of the cases, outputs and labels. It excludes ids, which may be row numbers."""
        frame = self.cases.drop("id").hstack(self.outputs.drop("id")).with_columns(self.table["label"])
        return hash_json(serialize_rows(frame, frame.columns).sort().to_list())


def _parse_boolean_label(column: Cells, source_format: SourceFormat) -> pl.Series:
    raw_values = parsers.parse_identifier(column, source_format)
    labels = raw_values.str.to_lowercase().fill_null("")
    if (index := parsers.find_first_true(~labels.is_in(_TRUE_LABELS + _FALSE_LABELS))) is not None:
        raise parsers.InvalidCellError(index, raw_values[index], "use true or false (or yes, no, pass, fail, 1, 0)")
    return labels.is_in(_TRUE_LABELS)


def read_labeled_pairs(source: Source, columns: Mapping[str, str] | None, near_misses: bool, seed: int) -> LabeledPairs:
    label_parsers = dict.fromkeys(("label", "held_out"), _parse_boolean_label)
    raw_table = load_table(source, "pairs", columns, extra_columns=label_parsers)
    require_column(raw_table, "label", "it says whether each output is correct")
    labels = parse_columns(
        raw_table, label_parsers, [name for name in label_parsers if name in raw_table.columns]
    ).drop("id")
    raw_table = replace(
        raw_table, columns={name: column for name, column in raw_table.columns.items() if name not in label_parsers}
    )
    # A case may have several labeled outputs, so ids may repeat; they are made unique below.
    outputs = parse_outputs(raw_table, skip_columns=raw_table.columns, require_unique=False)
    case_table = replace(
        raw_table, columns={name: column for name, column in raw_table.columns.items() if name != "sample"}
    )
    cases = parse_cases(case_table, require_unique=False)
    frame = cases.hstack(outputs.drop("id")).hstack(labels).with_columns(group=_get_cluster_keys(cases))
    if near_misses:
        frame = pl.concat([frame, _generate_near_misses(frame, cases.columns, seed)], how="diagonal_relaxed")
    frame = frame.sort("id", "output", "label")
    occurrence = pl.int_range(1, pl.len() + 1).over("id")
    frame = sort_by_id(
        frame.with_columns(id=pl.when(occurrence > 1).then(pl.format("{}#{}", "id", occurrence)).otherwise("id"))
    )
    if "held_out" not in frame.columns:
        frame = frame.with_columns(held_out=pl.col("group").is_in(_select_held_out_clusters(frame, seed)))
    elif len(split_pairs := frame.filter(pl.col("held_out").n_unique().over("group") > 1)):
        raise InputError(
            f'{raw_table.name}: pair "{split_pairs["id"][0]}" shares its input or cluster with a pair on the '
            "other side of held_out; keep them on one side, or drop the column"
        )
    table = frame.select(
        "id", pl.col("group").alias("cluster"), "held_out", "label", "^input$", "^reference$", "output"
    )
    return LabeledPairs(frame.select(cases.columns), frame.select(outputs.columns), table)


def _get_cluster_keys(cases: pl.DataFrame) -> pl.Series:
    """Return each pair's cluster. Outputs for one input are correlated, so the split must not separate them."""
    names = [name for name in ("cluster", "input", "reference", "id") if name in cases.columns]
    return pl.select(
        pl.coalesce(pl.lit(canonicalize_column(cases[name]).replace("", None)) for name in names)
    ).to_series()


def _select_held_out_clusters(frame: pl.DataFrame, seed: int) -> list[str]:
    """Select every second cluster in a seeded order, stratified by the mean label."""
    mean_labels = dict(frame.group_by("group").agg(pl.col("label").mean()).rows())
    return sorted(mean_labels, key=lambda name: (mean_labels[name], hash_json([seed, name])))[1::2]


def _generate_near_misses(frame: pl.DataFrame, case_columns: list[str], seed: int) -> pl.DataFrame:
    if "reference" not in frame.columns:
        raise InputError("near_misses=True perturbs the references, but the pairs have no reference column")
    unique_cases = (
        sort_by_id(frame).unique(["group", "reference"], keep="first", maintain_order=True).unique("id", keep="first")
    )
    variants = generate_perturbations(unique_cases.select(case_columns), seed=seed)
    variants = variants.filter(pl.col("change").is_in(_NEAR_MISS_PERTURBATIONS))
    return (
        unique_cases.select(*case_columns, "group", "^held_out$")
        .join(variants.select("id", "change", "output"), on="id")
        .with_columns(id=pl.format("{}:{}", "id", "change"), label=False, sample=0, status=pl.lit("ok"))
        .drop("change")
        .join(frame, on=["group", "output"], how="anti")
    )
