"""Sequence-classification models as judge backends."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evaltools.config import validate_field_types
from evaltools.errors import InputError, make_unknown_name_error
from evaltools.judges import prompts
from evaltools.judges.criteria import Criterion
from evaltools.judges.local import LocalBackend, build_reply_row
from evaltools.models.loading import Dtype, pin_model
from evaltools.tables import Row, dump_json

if TYPE_CHECKING:
    from evaltools.models.classifier import SequenceClassifier

NLI_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
SMALL_NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
# With a fixed commit, cached verdicts need no download, and an upstream change cannot alter the judge's version.
_DEFAULT_REVISIONS = {
    NLI_MODEL: "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7",
    SMALL_NLI_MODEL: "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "cross-encoder/nli-deberta-v3-small": "fa2804872c3b4bd748f38c0185cc85775361e735",
}
_OUTPUT_KEYS = ("output", "output_a", "output_b")


@dataclass(frozen=True)
class ClassifierBackend(LocalBackend):
    """The base class of `Classifier` and `NLI`."""

    model: str
    revision: str | None = field(default=None, kw_only=True)
    device: str | None = field(default=None, kw_only=True)
    dtype: Dtype = field(default="float32", kw_only=True)
    criterion: Criterion | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        validate_field_types(self, type(self).__name__)

    @cached_property
    def _resolved_revision(self) -> str:
        if self.revision is None and self.model in _DEFAULT_REVISIONS:
            return _DEFAULT_REVISIONS[self.model]
        return pin_model(self.model, self.revision).revision

    @cached_property
    def _classifier(self) -> SequenceClassifier:
        from evaltools.models.classifier import SequenceClassifier

        return SequenceClassifier(pin_model(self.model, self._resolved_revision, self.dtype), self.device)

    @property
    def _labels(self) -> list[str]:
        if self.criterion is None:
            raise InputError(f"{type(self).__name__} is a judge backend; pass it to et.judges.get(name, system=...)")
        return list(self.criterion.labels)

    def _get_class_index(self, class_name: str) -> int:
        class_names = self._classifier.labels
        if class_name.lower() not in class_names:
            raise make_unknown_name_error(f"class of {self.model},", class_name, class_names)
        return class_names.index(class_name.lower())

    @property
    def settings(self) -> Row:
        dtype = None if self.dtype == "float32" else self.dtype
        return {"provider": "local", "model": self.model, "revision": self._resolved_revision, "dtype": dtype}

    @property
    def version_settings(self) -> Row:
        # Stored judgments and calibrations of float32 judges have no dtype in their version.
        return {name: value for name, value in self.settings.items() if name != "dtype" or value}

    def render_prompt(self, item: Row) -> str:
        return dump_json({name: "\n\n".join(prompts.to_text_list(value)) for name, value in item.items()})

    def build_request(self, case: Row) -> Any:
        return json.loads(case["input"])


@dataclass(frozen=True)
class Classifier(ClassifierBackend):
    """A reward, preference or toxicity model as the `system` of a judge. It needs the ``models`` extra.

    An output's score is the probability of the class `good`, one minus that of the class `bad`, or the logit of a
    single-output model. A text longer than the model's context is scored in windows, and the worst window counts.

    Parameters
    ----------
    model : str
        A sequence-classification model: a name on the Hugging Face hub, or a directory.
    revision : str, optional
        The model's commit, branch or tag. The resolved commit is part of the judge's version.
    device : str, optional
        A torch device such as "cpu" or "cuda". By default, an accelerator if there is one.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the scores, and is in the version.
    criterion : Criterion, optional
        Set by `et.judges.get`; do not pass it.
    good, bad : str, optional
        The name of the desirable class, or of the undesirable one. Set at most one.
    threshold : float, optional
        The minimum passing score. By default 0.5 for a probability; required for a pointwise reward model.
    margin : float, default 0.0
        In a pairwise judge, score differences up to `margin` are ties.
    with_input : bool, optional
        Whether the model receives the case's `input` and the output as a text pair, or only the output. By default
        True, unless `bad` is set.
    """

    good: str | None = field(default=None, kw_only=True)
    bad: str | None = field(default=None, kw_only=True)
    threshold: float | None = field(default=None, kw_only=True)
    margin: float = field(default=0.0, kw_only=True)
    with_input: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.good and self.bad:
            raise InputError("Classifier: set either good or bad, not both")
        if self.criterion and self.criterion.unit != "pair" and self.threshold is None and not (self.good or self.bad):
            raise InputError(
                f"Classifier: no passing condition for {self.model}; name a class with good= or bad=, or set "
                "threshold= for a reward model, because rewards have no natural zero"
            )

    @property
    def settings(self) -> Row:
        return super().settings | {
            "method": "classifier 1",
            "good": self.good,
            "bad": self.bad,
            "threshold": self.threshold,
            "margin": self.margin,
            "with_input": self.with_input,
        }

    def run_inference(self, requests: Sequence[Any]) -> list[Row]:
        pairs = [(request.get("input"), request[key]) for request in requests for key in _OUTPUT_KEYS if key in request]
        labels, scores = self._labels, self._score_outputs(pairs)
        if "output" not in requests[0]:
            return [self._compare_scores(*pair) for pair in zip(scores[::2], scores[1::2], strict=True)]
        threshold = 0.5 if self.threshold is None else self.threshold
        return [
            build_reply_row(
                f"It scores {score:.3g}, and {threshold:g} passes.", labels[-1 if score >= threshold else 0], score
            )
            for score in scores
        ]

    def _compare_scores(self, score_a: float, score_b: float) -> Row:
        label = "TIE" if abs(score_a - score_b) <= self.margin else "A" if score_a > score_b else "B"
        return build_reply_row(f"A scores {score_a:.3g} and B {score_b:.3g}.", label, score_b - score_a)

    def _score_outputs(self, pairs: Sequence[tuple[str | None, str]]) -> list[float]:
        """Return the score of each (input, output) in `pairs`."""
        classifier, class_name = self._classifier, self.good or self.bad
        uses_input = not self.bad if self.with_input is None else self.with_input
        items = [(text, output) if uses_input and text is not None else (output, None) for text, output in pairs]
        texts = [first for first, _ in items], [second for _, second in items]
        if class_name is None:
            if len(classifier.labels) > 1:
                raise InputError(f"{self.model} has the classes {classifier.labels}; name one with good= or bad=")
            return [float(logits.min()) for logits in classifier.predict_logits(*texts)]
        class_index = self._get_class_index(class_name)
        grids = (grid[..., class_index] for grid in classifier.predict_probabilities(*texts))
        return [float(1 - grid.max() if self.bad else grid.min()) for grid in grids]
