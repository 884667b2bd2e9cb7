"""Aligning cases with outputs row for row, including a row for each missing output."""

from typing import NamedTuple

import polars as pl

from evaltools.tables.raw import MAX_CELL_BYTES


class AlignedRows(NamedTuple):
    """Two frames of equal height, with one row for each requested sample of each case."""

    cases: pl.DataFrame
    results: pl.DataFrame


def align_cases_and_outputs(cases: pl.DataFrame, outputs: pl.DataFrame, sample_count: int | None) -> AlignedRows:
    """Align `outputs` in the order of `cases`. A requested sample with no output gets the status `missing`."""
    outputs = pl.DataFrame([column for column in outputs if column.count() or outputs.is_empty()])
    outputs = _mark_oversized_outputs(outputs)
    if (sample_count or 1) == 1 and cases["id"].equals(outputs["id"]):
        return AlignedRows(cases, outputs)
    requests = _list_requested_samples(cases, outputs, sample_count)
    requests = cases.select("id").with_row_index("case index").join(requests, on="id")
    results = requests.join(outputs, on=["id", "sample"], how="left").sort("case index", "sample")
    results = results.with_columns(pl.col("output").fill_null(""), pl.col("status").fill_null("missing"))
    return AlignedRows(cases[results["case index"]], results.drop("case index"))


def _mark_oversized_outputs(outputs: pl.DataFrame) -> pl.DataFrame:
    is_oversized = pl.col("output").str.len_bytes() > MAX_CELL_BYTES
    if not outputs.select(is_oversized.any()).item():
        return outputs
    message = pl.lit(f"the answer is over {MAX_CELL_BYTES:,} bytes")
    return outputs.with_columns(
        output=pl.when(is_oversized).then(pl.col("output").str.head(1000)).otherwise("output"),
        status=pl.when(is_oversized).then(pl.lit("error")).otherwise("status"),
        error=pl.coalesce(pl.when(is_oversized).then(message), "^error$"),
    )


def _list_requested_samples(cases: pl.DataFrame, outputs: pl.DataFrame, sample_count: int | None) -> pl.DataFrame:
    """Return `id, sample` of each requested sample.

    Without `sample_count` the requests are inferred. If all cases share one numbering, a gap in a case's sample
    numbers is a missing sample. A case with no output is missing the modal number of samples.
    """
    if sample_count or outputs.is_empty():
        return cases.select("id").join(pl.int_range(sample_count or 1, eager=True).to_frame("sample"), how="cross")
    sample_numbers, output_counts = outputs["sample"].unique().sort(), outputs["id"].value_counts()["count"]
    modal_numbers = sample_numbers.head(int(output_counts.mode().sort()[-1])).to_frame()
    missing_samples = cases.select("id").join(outputs, on="id", how="anti").join(modal_numbers, how="cross")
    if len(sample_numbers) != output_counts.max():
        return pl.concat([outputs.select("id", "sample"), missing_samples])
    grid = outputs.group_by("id").agg(last=pl.max("sample")).join(sample_numbers.to_frame(), how="cross")
    return pl.concat([grid.filter(pl.col("sample") <= pl.col("last")).drop("last"), missing_samples])
