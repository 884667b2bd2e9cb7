"""The accuracy of a cascade against the share of outputs that it escalates."""

import numpy as np
import polars as pl

from evaltools.errors import InputError
from evaltools.judges.judgments import Judgments, to_judgments_list
from evaltools.judges.labels import join_labels
from evaltools.stats.intervals import wilson

_KEY_COLUMNS = ["id", "sample", "answer_hash"]
_STEP_COUNT = 10
_CURVE_SCHEMA = pl.Schema(
    {
        "band": pl.List(pl.Float64),
        "escalated": pl.Float64(),
        "n": pl.Int64(),
        "accuracy": pl.Float64(),
        "low": pl.Float64(),
        "high": pl.Float64(),
    }
)


def compute_escalation_curve(cheap: Judgments, strong: Judgments | None = None) -> pl.DataFrame:
    """Compute the accuracy that a `Cascade` would reach with each of several bands. No request is made.

    Each band adds the tenth of the outputs whose scores are next closest to the pass threshold. The audit is excluded.

    Parameters
    ----------
    cheap : Judgments
        The verdicts of a local judge. Its labels, from `et.label` or `add_labels`, are the ground truth.
    strong : Judgments, optional
        The verdicts of the strong judge on at least the labeled outputs. Without them every escalated output counts
        as correct, which gives an upper bound.

    Returns
    -------
    DataFrame
        `band` (for `Cascade`; null in the first row), `escalated` (the share of all outputs), and on the `n` labeled
        outputs the `accuracy` of pass or fail, with its 95% Wilson interval `low` and `high`.

    Raises
    ------
    InputError
        If `cheap` has no scores or no labels, or `strong` has no verdict on a labeled output.

    Examples
    --------
    >>> et.judges.compute_escalation_curve(local_judgments, hosted_judgments)  # doctest: +SKIP
    """
    to_judgments_list([cheap] if strong is None else [cheap, strong])
    rows = join_labels(cheap)
    if not rows["score"].count():
        raise InputError("cheap has no scores; pass the judgments of an NLI, Classifier or Local model")
    if not (label_count := rows["truly_passed"].count()):
        raise InputError("cheap has no labeled outputs; add labels with et.label(cheap) or cheap.add_labels(table)")
    strong_passed = rows["truly_passed"] if strong is None else _get_strong_verdicts(rows, strong)
    curve = []
    for band in [None, *_list_bands(rows.drop_nulls("score"))]:
        is_escalated = rows["passed"].is_null()
        if band:
            is_escalated |= rows["score"].is_between(*band).fill_null(False)
        correct_count = (strong_passed.zip_with(is_escalated, rows["passed"]) == rows["truly_passed"]).sum()
        estimate = wilson(int(correct_count), label_count)
        curve.append((band, is_escalated.mean(), label_count, estimate.value, estimate.low, estimate.high))
    return pl.DataFrame(curve, _CURVE_SCHEMA, orient="row")


def _get_strong_verdicts(rows: pl.DataFrame, strong: Judgments) -> pl.Series:
    """Return whether `strong` passed each of `rows`."""
    verdicts = strong.table.select(*_KEY_COLUMNS, strong_passed="passed")
    joined = rows.join(verdicts, on=_KEY_COLUMNS, how="left", maintain_order="left")
    for case_id in joined.filter(pl.col("truly_passed").is_not_null() & pl.col("strong_passed").is_null())["id"]:
        raise InputError(f'strong has no verdict on the labeled output of case "{case_id}"; run et.judge on it')
    return joined["strong_passed"]


def _list_bands(rows: pl.DataFrame) -> list[tuple[float, float]]:
    """Return nested score ranges around the boundary between failing and passing scores."""
    scores, passed = rows["score"].to_numpy(), rows["passed"].to_numpy()
    nearest_scores = np.concatenate([np.sort(scores[~passed])[-1:], np.sort(scores[passed])[:1]])
    ranked_scores = scores[np.argsort(np.abs(scores - nearest_scores.mean()), kind="stable")]
    counts = np.ceil(np.arange(1, _STEP_COUNT + 1) * len(scores) / _STEP_COUNT).astype(int)
    return list(dict.fromkeys((ranked_scores[:count].min(), ranked_scores[:count].max()) for count in counts))
