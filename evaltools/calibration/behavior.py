"""`train_behavior`: adapting the `behavior` classifier to labeled outputs, with a cross-validated agreement."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from evaltools.calibration.behavior_labels import read_behavior_labels
from evaltools.display import DisplayMixin
from evaltools.errors import InputError
from evaltools.files import StrPath, write_file_atomically
from evaltools.progress import show_progress, track_progress
from evaltools.scorers.behavior.classifier import classify_column
from evaltools.scorers.behavior.custom_weights import read_custom_weights
from evaltools.scorers.behavior.fitting import fit_custom_weights
from evaltools.scorers.behavior.scorer import Behavior
from evaltools.scoring.aggregation import RateEstimate, estimate_rate
from evaltools.tables import Source, hash_json
from evaltools.tables.schema import BEHAVIORS

FOLD_COUNT = 5
_MIN_CLUSTER_COUNT = 10


@dataclass(frozen=True, repr=False, eq=False)
class BehaviorTraining(DisplayMixin):
    """The result of `train_behavior`.

    Attributes
    ----------
    scorer : Scorer
        `behavior` with the weights trained on all labels. Its signature contains their hash.
    predictions : polars.DataFrame
        ``output, label, cluster, fold``; `bundled`, the class without further training; and `cross_validated`, the
        class under weights trained on the other folds.
    path : pathlib.Path or None
        The saved weights file.
    """

    scorer: Behavior
    predictions: pl.DataFrame
    path: Path | None

    view: ClassVar[str] = "behavior.render_behavior_training"

    @property
    def agreement(self) -> RateEstimate:
        """The cross-validated agreement with the labels, with a 95% interval over clusters."""
        return self._estimate_agreement("cross_validated")

    @property
    def bundled_agreement(self) -> RateEstimate:
        """The agreement of the default `behavior` scorer with the same labels."""
        return self._estimate_agreement("bundled")

    def _estimate_agreement(self, column: str) -> RateEstimate:
        is_correct = self.predictions[column] == self.predictions["label"]
        return estimate_rate(is_correct.to_numpy(), self.predictions["cluster"].to_numpy())


@show_progress("Training")
def train_behavior(
    labels: Source, to: StrPath | None = None, *, columns: Mapping[str, str] | None = None
) -> BehaviorTraining:
    """Train the `behavior` classifier further on your labels, and measure the result by 5-fold cross-validation.

    The result depends only on the set of labeled outputs, not on their order.

    Parameters
    ----------
    labels : path or table
        The file that `label_behavior` saves, or a table with `output` and `label` (answer, refuse or clarify). Outputs
        with the same `cluster`, or else `input`, or else `id`, stay in one fold. Identical outputs count once, and
        blank outputs and blank labels are skipped.
    to : path, optional
        The JSON file in which to save the weights, for ``{name = "behavior", weights = "..."}`` in eval.toml. It
        replaces an earlier weights file, and no other file.
    columns : dict, optional
        Maps the table's column names to these, as in ``{"response": "output"}``.

    Returns
    -------
    BehaviorTraining
        The trained `scorer`, and its cross-validated `agreement` beside the `bundled_agreement`.

    Raises
    ------
    InputError
        If a label is invalid, one output has two labels, or there are fewer than 10 clusters or 2 classes.
    """
    path = None if to is None else Path(to).expanduser()
    if path and path.exists():
        try:
            read_custom_weights(path, check_format=False)
        except InputError:
            raise InputError(f"to={path} exists and is not a weights file; name a new file") from None
    examples = read_behavior_labels(labels, columns)
    cluster_count, classes = examples["cluster"].n_unique(), examples["label"].unique().to_list()
    if cluster_count < _MIN_CLUSTER_COUNT:
        raise InputError(
            f"cross-validation needs different labeled outputs of at least {_MIN_CLUSTER_COUNT} cases or clusters, and "
            f"the labels have {cluster_count}; label more outputs"
        )
    if len(classes) < 2:
        raise InputError(f"every label is {classes[0]}; also label outputs of another class")

    texts, folds = examples["output"], _assign_folds(examples)
    targets = examples["label"].replace_strict(BEHAVIORS, range(len(BEHAVIORS))).to_numpy()
    bundled = classify_column(texts).behaviors
    cross_validated = bundled.copy()
    for fold in track_progress(range(FOLD_COUNT), FOLD_COUNT, "Cross-validating"):
        is_held_out = folds == fold
        fold_weights = fit_custom_weights(texts.filter(~is_held_out), targets[~is_held_out])
        cross_validated[is_held_out] = classify_column(texts.filter(is_held_out), fold_weights).behaviors
    weights = fit_custom_weights(texts, targets).to_dict()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, f"{json.dumps(weights)}\n".encode())
    names = pl.Series(BEHAVIORS)
    predictions = examples.with_columns(
        fold=pl.Series(folds), bundled=names.gather(bundled), cross_validated=names.gather(cross_validated)
    )
    return BehaviorTraining(Behavior(weights=weights), predictions, path)


def _assign_folds(examples: pl.DataFrame) -> np.typing.NDArray[np.int64]:
    """Return each example's fold. Clusters are dealt in order of label, so that the folds have similar classes."""
    clusters = examples.group_by("cluster").agg(pl.col("label").max(), pl.col("output").min()).rows()
    clusters.sort(key=lambda cluster: (cluster[1], hash_json(cluster[2])))
    fold_by_cluster = {cluster[0]: index % FOLD_COUNT for index, cluster in enumerate(clusters)}
    return np.array([fold_by_cluster[cluster] for cluster in examples["cluster"]])
