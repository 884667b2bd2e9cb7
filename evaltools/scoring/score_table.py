"""`ScoreTable`: cases, outputs and one long table of scores, with the frames that derive from them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from evaltools.runs import Run
from evaltools.scorers import Scorer
from evaltools.scoring import outcomes
from evaltools.scoring.alignment import AlignedRows, align_cases_and_outputs
from evaltools.scoring.executor import sort_score_table
from evaltools.scoring.sampling_weights import SamplingDesign, compute_sampling_weights, find_sampling_design
from evaltools.scoring.spec import ScorerSpec
from evaltools.scoring.usage import compute_output_costs
from evaltools.tables import hash_json, hash_table


@dataclass(frozen=True)
class ScoringSettings:
    """The arguments of `score` other than the scorers, as stored in scoring.json."""

    defaults: bool = False
    index: list[str] | None = None
    prices: dict[str, Any] | None = None
    score_truncated: bool = False
    samples: int | None = None
    """The number of samples requested for each case, if known."""
    reasoning_tags: list[list[str]] | None = None

    @property
    def scored_statuses(self) -> list[str]:
        """The statuses of the outputs that are scored."""
        return ["ok", "truncated"] if self.score_truncated else ["ok"]


@dataclass(frozen=True)
class ReaderVersions:
    """The versions of the table reader that parsed the cases and the outputs. evaltools 0.1.0 has version 1."""

    cases: int = 2
    outputs: int = 2
    reasoning: int = 2


@dataclass(frozen=True, repr=False, eq=False)
class ScoreTable:
    """The data of a scored run, without its report, storage and display.

    Attributes
    ----------
    cases, outputs : polars.DataFrame
        The parsed tables, sorted by id.
    table : polars.DataFrame
        One row for each output and applicable scorer. Its `row` column indexes `aligned`.
    specs : tuple of ScorerSpec
        The name, signature and settings of each scorer.
    settings : ScoringSettings
        The other arguments of `score`.
    run : Run or None
        The run that was scored; None for plain tables.
    directory : pathlib.Path or None
        The version directory that the scores were loaded from.
    scorers : tuple of Scorer
        The scorer objects, if they ran in this process.
    is_subset : bool
        Whether a comparison or a filter derived this from a scored run. It then cannot be saved.
    parent : Scored or None
        The run that `select_rows` was called on.
    reader_versions : ReaderVersions
        The versions of the table reader that parsed `cases` and `outputs`.
    """

    cases: pl.DataFrame
    outputs: pl.DataFrame
    table: pl.DataFrame
    specs: tuple[ScorerSpec, ...]
    settings: ScoringSettings
    run: Run | None = None
    directory: Path | None = None
    scorers: tuple[Scorer, ...] = ()
    is_subset: bool = False
    parent: Self | None = None
    reader_versions: ReaderVersions = field(default_factory=ReaderVersions)

    @cached_property
    def aligned(self) -> AlignedRows:
        """Cases and results, row for row."""
        return align_cases_and_outputs(self.cases, self.outputs, self.settings.samples)

    @cached_property
    def scores(self) -> pl.DataFrame:
        """`id, sample, scorer, value, passed, reason`. A scorer error has a null value and its message as reason."""
        rows = sort_score_table(self.table.drop("counts").filter(~pl.col("skipped")))
        keys = self.aligned.results.select("id", "sample")[rows["row"]]
        return keys.hstack(rows.select("scorer", "value", "passed", "reason"))

    @cached_property
    def verdicts(self) -> pl.DataFrame:
        """`id, sample, capability, outcome`."""
        return outcomes.compute_outcomes(self.aligned, self.table, self.specs, self.settings.scored_statuses)

    @cached_property
    def tally(self) -> pl.DataFrame:
        """Sample counts for each checked case; `share` is the proportion of its samples that pass."""
        return self.add_sampling_weights(outcomes.aggregate_outcomes_by_case(self.cases, self.verdicts))

    @cached_property
    def sampling_design(self) -> SamplingDesign | None:
        """How the cases were sampled, if the run stopped early and has not been finished."""
        return find_sampling_design(self.manifest, (self.parent or self).cases)

    def add_sampling_weights(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Join `sampling_weight` to `frame` on `id` if the run stopped early; otherwise return `frame`."""
        if self.sampling_design is None:
            return frame
        weights = compute_sampling_weights(self.sampling_design, (self.parent or self).cases)
        return frame.join(weights, on="id", maintain_order="left")

    @cached_property
    def answers(self) -> pl.DataFrame:
        """Every output with its outcome, its input and the checks that it did not pass."""
        return outcomes.build_answers_table(*self.aligned, self.verdicts, self.table, self.specs)

    @cached_property
    def failures(self) -> pl.DataFrame:
        """One row for each case that did not pass; with repeated samples, its first failing sample."""
        failed = self.answers.filter(~pl.col("outcome").is_in(["pass", "unchecked"]))
        if not self.has_repeated_samples:
            return failed
        counts = self.tally.select("id", "passes", "samples")
        return failed.unique("id", keep="first", maintain_order=True).join(counts, on="id", maintain_order="left")

    @cached_property
    def costs(self) -> pl.Series | None:
        """The cost of each output, or None unless all have token counts and a price."""
        return compute_output_costs(self.aligned.results, self.settings.prices, self.manifest.get("model"))

    @cached_property
    def dataset_version(self) -> str:
        """A hash of the content of `cases`."""
        return hash_table(self.cases)

    @cached_property
    def scorer_version(self) -> str:
        """A hash of the scorer signatures and `score_truncated`."""
        signatures = sorted(spec.signature + ("|default" if spec.default and spec.check else "") for spec in self.specs)
        return hash_json([signatures, self.settings.score_truncated])

    @cached_property
    def source_run(self) -> Run:
        """`run`, or the run that saving these scores would create."""
        return self.run or Run.from_tables(self.cases, self.outputs)

    @property
    def manifest(self) -> dict[str, Any]:
        """The manifest of `run`; empty for plain tables."""
        return self.run.manifest if self.run else {}

    @property
    def has_repeated_samples(self) -> bool:
        """Whether any case has more than one sample."""
        return self.aligned.results.height > self.cases.height

    def get_scorer_rows(self, scorer_name: str) -> pl.DataFrame:
        """Return the rows of `table` for the scorer `scorer_name`, in the order of `aligned`."""
        rows = self.table.filter(self.table["scorer"] == scorer_name)
        return rows if rows["row"].is_sorted() else rows.sort("row")

    def replace_fields(
        self, *, aligned: AlignedRows | None = None, verdicts: pl.DataFrame | None = None, **changes: Any
    ) -> Self:
        """Return a copy with `changes`, as `dataclasses.replace` does, but keeping the alignment.

        `aligned` and `verdicts`, if given, override the derived frames of those names.
        """
        updated = replace(self, **changes)
        vars(updated)["aligned"] = aligned or self.aligned
        if verdicts is not None:
            vars(updated)["verdicts"] = verdicts
        return updated

    def select_rows(self, mask: pl.Series) -> Self:
        """Return the scores of the rows of `aligned` where `mask` is true. The subset cannot be saved."""
        if mask.all():
            return self
        aligned = AlignedRows(self.aligned.cases.filter(mask), self.aligned.results.filter(mask))
        table = self.table.filter(mask.gather(self.table["row"]))
        return self.replace_fields(
            aligned=aligned,
            cases=aligned.cases.unique("id", keep="first", maintain_order=True),
            outputs=self.outputs.join(aligned.results, on=["id", "sample"], how="semi", maintain_order="left"),
            table=table.with_columns(row=(mask.cum_sum() - 1).gather(table["row"])),
            is_subset=True,
            parent=self.parent or self,
        )
