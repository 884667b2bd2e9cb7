"""The match log: reading and validating a table of votes, and selecting its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evaltools.errors import InputError, format_truncated_list, make_unknown_name_error
from evaltools.ranking.match_columns import (
    SIDE_SCORES,
    EncodedColumn,
    encode_cluster_columns,
    encode_column,
    parse_nonnegative_column,
    parse_side_scores,
    reject_rows,
)
from evaltools.ranking.timestamps import parse_timestamps
from evaltools.ranking.vote_records import convert_vote_records, has_annotation_records, load_annotation_file
from evaltools.ranking.votes import BoolArray, Votes, make_unweighted_votes
from evaltools.stats.validation import FloatArray, IndexArray
from evaltools.tables import Source, dump_json, parsers, read_cases
from evaltools.tables.column_names import normalize_column_name
from evaltools.tables.columns import ColumnMapping, load_table, read_column, require_column
from evaltools.tables.raw import RawTable

MATCH_COLUMNS = (
    "match_id",
    "prompt_id",
    "model_a",
    "model_b",
    "shown_first",
    "winner",
    "evaluator",
    "judge_version",
    "time",
    "weight",
    "length_a",
    "length_b",
    "metadata",
)
BLANK_LABEL = "(blank)"
MAX_MODEL_COUNT = 3000
_COLUMN_ALIASES = {"left": "model_a", "right": "model_b", "question_id": "prompt_id", "prompt": "prompt_id"}
_PER_ORDER_WINNER_COLUMNS = ("winner_a_first", "winner_b_first")
_KNOWN_COLUMNS = (*MATCH_COLUMNS, *_COLUMN_ALIASES, *_PER_ORDER_WINNER_COLUMNS, "forfeit", "cluster", "capability")


@dataclass(frozen=True, eq=False)
class MatchLog:
    """Selected rows of a validated table. Optional columns are parsed on first use."""

    raw_table: RawTable
    row_indices: IndexArray
    votes: Votes
    presentation_order: FloatArray | None = None
    """The position feature of each vote, after `split_by_presentation_order`."""

    def has_column(self, column: str) -> bool:
        cells = self.raw_table.columns.get(column)
        if isinstance(cells, pl.Series):
            return cells.null_count() < len(cells) and (cells.dtype != pl.String or bool((cells != "").any()))
        return any(cell not in (None, "") for cell in cells or ())

    def get_source_column_name(self, column: str) -> str:
        """Return the spelling of `column` in the source table."""
        for name in (column, *self.raw_table.columns):
            if name in self.raw_table.columns and normalize_column_name(name) == normalize_column_name(column):
                return name
        raise make_unknown_name_error(f"column of {self.raw_table.name},", column, self.raw_table.columns)

    def get_encoded_column(self, column: str) -> EncodedColumn:
        encoded = encode_column(self.raw_table.columns[self.get_source_column_name(column)])
        return EncodedColumn(encoded.names, encoded.codes[self.row_indices])

    def select_rows(self, rows: BoolArray | IndexArray) -> MatchLog:
        presentation_order = None if self.presentation_order is None else self.presentation_order[rows]
        return MatchLog(
            self.raw_table,
            self.row_indices[rows],
            self.votes.select_rows(rows).drop_unplayed_models(),
            presentation_order,
        )

    def split_by_column(self, column: str) -> dict[str, MatchLog]:
        encoded = self.get_encoded_column(column)
        names = (*encoded.names, BLANK_LABEL)
        return {names[code]: self.select_rows(encoded.codes == code) for code in np.unique(encoded.codes)}

    @cached_property
    def times(self) -> FloatArray | None:
        if not self.has_column("time"):
            return None
        return read_column(self.raw_table, "time", parse_timestamps).to_numpy()[self.row_indices]

    def interleave_votes(self) -> MatchLog:
        """Reorder the votes so that identical ones are evenly spaced, independently of the row order."""
        sorted_rows = np.lexsort((self.votes.weight, self.votes.aggregation_key))
        _, start, group, group_sizes = np.unique(self.votes.aggregation_key[sorted_rows], True, True, True)
        # Without a random offset per group, all pairs with a single vote would be in alphabetical order.
        offsets = np.random.default_rng(0).random(len(group_sizes))
        positions = np.arange(len(sorted_rows)) - start[group] + offsets[group]
        return self.select_rows(sorted_rows[np.argsort(positions / group_sizes[group], kind="stable")])

    def sort_by_time(self) -> MatchLog:
        return self if self.times is None else self.select_rows(np.argsort(self.times, kind="stable"))

    @cached_property
    def judges(self) -> EncodedColumn:
        """Each vote's `judge_version`, or else its `evaluator`. All human voters count as one judge."""
        version, evaluator = (
            parsers.parse_identifier(self.raw_table.columns[name], "frame") if self.has_column(name) else None
            for name in ("judge_version", "evaluator")
        )
        if version is None or evaluator is None:
            judge = evaluator if version is None else version
        else:
            is_human = (evaluator.str.to_lowercase() == "human").fill_null(False)
            judge = version.fill_null(evaluator).set(is_human, "human")
        if judge is None:
            return EncodedColumn((), np.full(len(self.row_indices), -1))
        return encode_column(judge.gather(self.row_indices).fill_null(BLANK_LABEL))

    @cached_property
    def forfeits(self) -> BoolArray:
        """Which matches were lost because an output was missing. They count as losses, but not as evidence of bias."""
        if not self.has_column("forfeit"):
            return np.zeros(len(self.row_indices), dtype=bool)
        values = read_column(self.raw_table, "forfeit", parsers.make_choice_parser("true", "false", "1", "0"))
        return np.asarray(values.is_in(["true", "1"]).fill_null(False).to_numpy()[self.row_indices])

    def split_by_presentation_order(self) -> MatchLog:
        """Split each match judged in both orders into two votes in one cluster; the combined verdict hides bias."""
        if not all(map(self.has_column, _PER_ORDER_WINNER_COLUMNS)):
            return self
        players = [encode_column(self.raw_table.columns[side]) for side in SIDE_SCORES]
        a_first, b_first = (
            parse_side_scores(self.raw_table, name, players, "tie")[self.row_indices]
            for name in _PER_ORDER_WINNER_COLUMNS
        )
        has_both, indices = ~np.isnan(a_first + b_first), np.arange(len(self.row_indices))
        votes = self.votes if self.votes.cluster is not None else replace(self.votes, cluster=indices)
        rows = np.r_[indices, indices[has_both]]
        score = np.r_[np.where(has_both, a_first, votes.score), b_first[has_both]]
        presentation_order = np.r_[np.where(has_both, 1, self.compute_position_feature()), np.full(has_both.sum(), -1)]
        return MatchLog(
            self.raw_table, self.row_indices[rows], replace(votes.select_rows(rows), score=score), presentation_order
        )

    def compute_position_feature(self) -> FloatArray:
        """Return 1 where `a` was shown first, -1 where `b` was, 0 for both orders or a blank; 1 with no column."""
        if self.presentation_order is not None:
            return self.presentation_order
        if not self.has_column("shown_first"):
            return np.ones(len(self.row_indices))
        players = [encode_column(self.raw_table.columns[side]) for side in SIDE_SCORES]
        is_a_first = parse_side_scores(self.raw_table, "shown_first", players, "both")[self.row_indices]
        return 2 * np.nan_to_num(is_a_first, nan=0.5) - 1

    def compute_length_feature(self) -> FloatArray:
        """Return log2 of the ratio of the lengths, clipped to [-3, 3] so that an empty output is not an outlier."""
        log_lengths = []
        for name in ("length_a", "length_b"):
            require_column(self.raw_table, name, 'control="length" requires the length of each output')
            log_lengths.append(np.log2(1 + parse_nonnegative_column(self.raw_table, name)[self.row_indices]))
            is_blank = np.isnan(log_lengths[-1]) & ~self.forfeits
            reject_rows(
                self.raw_table, self.row_indices[is_blank], f"{name} is blank; set it, or remove control='length'"
            )
        return np.asarray(np.clip(np.subtract(*log_lengths), -3, 3))

    def add_control_features(self, controls: Sequence[str]) -> Votes:
        if not controls:
            return self.votes
        feature_functions = {"position": self.compute_position_feature, "length": self.compute_length_feature}
        features = np.column_stack([np.where(self.forfeits, 0, feature_functions[name]()) for name in controls])
        return replace(self.votes, features=features)


def read_match_log(
    source: Source, columns: ColumnMapping = None, cases: Source | None = None, counts: bool = False
) -> MatchLog:
    """Read the rows of nonzero weight. The columns of `cases` are joined on `prompt_id`."""
    table = load_annotation_file(source) or load_table(source, "matches", columns, known_columns=_KNOWN_COLUMNS)
    if has_annotation_records(table):
        table = convert_vote_records(table)
    table_columns = dict(table.columns)
    for alias, canonical_name in _COLUMN_ALIASES.items():
        if alias in table_columns and canonical_name not in table_columns:
            table_columns[canonical_name] = table_columns[alias]
    table = replace(table, columns=table_columns)
    for name in (*SIDE_SCORES, "winner"):
        require_column(table, name, "a match is model_a, model_b and winner")
    table = table if cases is None else _join_cases(table, read_cases(cases))

    players = model_a, model_b = [encode_column(table.columns[side]) for side in SIDE_SCORES]
    models = tuple(sorted({*model_a.names, *model_b.names}))
    if len(models) > MAX_MODEL_COUNT:
        raise InputError(
            f"{table.name} names {len(models):,} models; at most {MAX_MODEL_COUNT:,} can be ranked at once"
        )
    code_by_model = {name: code for code, name in enumerate(models)}
    a, b = (side.map_values(code_by_model, -1) for side in players)
    for side, codes in zip(SIDE_SCORES, (a, b), strict=True):
        reject_rows(table, np.flatnonzero(codes < 0), f"{side} is blank; name the model, or remove the row")
    if len(rows := np.flatnonzero(a == b)):
        reject_rows(table, rows, f'"{model_a[rows[0]]}" plays itself; correct model_a or model_b, or remove the row')
    score = parse_side_scores(table, "winner", players, "tie")
    reject_rows(table, np.flatnonzero(np.isnan(score)), "winner is blank; give the winner or tie, or remove the row")
    votes = make_unweighted_votes(
        models, a.astype(np.intp, copy=False), b.astype(np.intp, copy=False), score, encode_cluster_columns(table)
    )
    log = MatchLog(table, np.arange(len(votes)), votes)
    return _apply_weights(log, counts) if "weight" in table.columns else log


def read_matches(source: Source, columns: ColumnMapping = None) -> pl.DataFrame:
    """Read and validate a match log.

    Parameters
    ----------
    source : path, DataFrame or list of dict
        A table of ``model_a``, ``model_b`` and ``winner``, as for `rank`.
    columns : dict of str to str, optional
        Maps column names in `source` to the standard names.

    Returns
    -------
    polars.DataFrame
        The rows of nonzero weight, with ``winner`` as ``"model_a"``, ``"model_b"`` or ``"tie"``.

    Raises
    ------
    InputError
        If a required column is missing or a row is invalid.

    Examples
    --------
    >>> et.ranking.read_matches([{"model_a": "x", "model_b": "y", "winner": "y"}])["winner"].to_list()
    ['model_b']
    """
    log = read_match_log(source, columns)
    column_parsers: dict[str, parsers.ColumnParser] = dict.fromkeys(MATCH_COLUMNS[:-1], parsers.parse_identifier)
    column_parsers |= dict.fromkeys(("weight", "length_a", "length_b"), parsers.parse_nonnegative_float)
    names = [name for name in MATCH_COLUMNS if name in log.raw_table.columns]
    names += [name for name in log.raw_table.columns if name not in MATCH_COLUMNS]
    frame = pl.DataFrame(
        {
            name: read_column(log.raw_table, name, column_parsers.get(name, parsers.parse_untyped_column))
            for name in names
        }
    )[log.row_indices]
    return frame.with_columns(winner=decode_winners(log.votes.score))


def decode_winners(score: FloatArray) -> pl.Series:
    return pl.Series(["model_b", "tie", "model_a"]).gather((2 * score).astype(np.intp))


def filter_by_judge(log: MatchLog, judge: str | None, pool: bool) -> MatchLog:
    """Return the votes of `judge`; or all votes, if they have one judge version or `pool` is set."""
    names, codes = log.judges.names, log.judges.codes
    if judge is not None:
        if judge not in names:
            raise make_unknown_name_error("judge version", judge, names)
        return log.select_rows(codes == names.index(judge))
    if len(names) > 1 and not pool:
        descriptions = [f'"{name}" ({count:,})' for name, count in zip(names, np.bincount(codes), strict=True)]
        raise InputError(
            f"{log.raw_table.name} contains votes from {len(names)} judge versions: "
            f'{format_truncated_list(descriptions)}; select one with judge="..." (--judge), or combine them with '
            "pool=True (--pool)"
        )
    return log


def _apply_weights(log: MatchLog, counts: bool) -> MatchLog:
    weight = np.nan_to_num(parse_nonnegative_column(log.raw_table, "weight"), nan=1)
    if not weight.any():
        raise InputError(f"{log.raw_table.name}: every weight is 0; give at least one vote a positive weight")
    if counts:
        reject_rows(log.raw_table, np.flatnonzero(weight % 1), "weight must be an integer when counts=True")
        votes = replace(log.votes, weight=weight, squared_weight=weight, count=weight)
    else:
        normalized = weight / weight.max()
        normalized /= normalized[weight > 0].mean()
        votes = replace(log.votes, weight=normalized, squared_weight=normalized**2)
    log = replace(log, votes=votes)
    return log if weight.all() else log.select_rows(weight > 0)


def _join_cases(table: RawTable, cases: pl.DataFrame) -> RawTable:
    require_column(table, "prompt_id", "it is joined to the cases' id")
    prompts = encode_column(table.columns["prompt_id"])
    rows = prompts.map_values({name: row for row, name in enumerate(cases["id"])}, -1)
    if len(unmatched := np.flatnonzero(rows < 0)):
        prompt_id = dump_json(prompts[unmatched[0]])
        reject_rows(table, unmatched, f"prompt_id {prompt_id} is not among the cases; correct it or add the case")
    case_columns = {column.name: column.gather(rows) for column in cases if column.name not in ("id", *MATCH_COLUMNS)}
    return replace(table, columns=case_columns | table.columns)
