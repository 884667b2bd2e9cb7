"""The view of a `BehaviorTraining`: whether the labels improve the classifier, and the errors that remain."""

import polars as pl

from evaltools.calibration.behavior import FOLD_COUNT, BehaviorTraining
from evaltools.scorers.reasons import quote_text
from evaltools.scoring.aggregation import RateEstimate
from evaltools.tables import dump_json
from evaltools.tables.schema import BEHAVIORS
from evaltools.text.figures import format_count, percent, span
from evaltools.views.blocks import Banner, Heading, Page, Table, Text

_MAX_LISTED_ERRORS = 10


def render_behavior_training(training: BehaviorTraining) -> Page:
    predictions = training.predictions
    is_bundled_correct, is_trained_correct = (
        predictions[name] == predictions["label"] for name in ("bundled", "cross_validated")
    )
    fixed_count = int((is_trained_correct & ~is_bundled_correct).sum())
    broken_count = int((is_bundled_correct & ~is_trained_correct).sum())
    message = (
        f"On outputs that it was not trained on, the trained scorer corrects {format_count(fixed_count, 'error')} of "
        f"the bundled one, and makes {format_count(broken_count, 'new error')}."
    )
    agreement_rows = [
        ["Bundled", *_format_agreement(training.bundled_agreement)],
        ["Trained, cross-validated", *_format_agreement(training.agreement)],
    ]
    class_rows = [
        [
            label,
            *(format_count(int(mask.sum())) for mask in (rows, rows & is_bundled_correct, rows & is_trained_correct)),
        ]
        for label in BEHAVIORS
        if (rows := predictions["label"] == label).any()
    ]
    errors = predictions.filter(~is_trained_correct)
    return Page(
        Banner("Fewer errors", message, "good") if fixed_count > broken_count else Banner("No gain", message, "unsure"),
        Table(["Scorer", "Agreement", "Outputs", "95% interval"], agreement_rows),
        Table(["Label", "Outputs", "Bundled agrees", "Trained agrees"], class_rows),
        Text(f"The cross-validation has {FOLD_COUNT} folds. The outputs of one case or cluster share a fold.", True),
        Text(f"Signature: `{training.scorer.signature}`"),
        Text(f'In eval.toml: `{{name = "behavior", weights = {dump_json(training.path.as_posix())}}}`')
        if training.path
        else None,
        _render_errors(errors) if len(errors) else None,
    )


def _format_agreement(estimate: RateEstimate) -> list[str]:
    counts = f"{format_count(estimate.count)} of {format_count(estimate.n)}"
    return [percent(estimate.rate), counts, span(estimate.low, estimate.high)]


def _render_errors(errors: pl.DataFrame) -> Page:
    listed = errors.head(_MAX_LISTED_ERRORS).select("label", "cross_validated", "output")
    return Page(
        Heading(f"Remaining errors ({len(listed)} of {format_count(len(errors))})", 3),
        Table(["Label", "Detected", "Output"], [[*classes, quote_text(output)] for *classes, output in listed.rows()]),
    )
