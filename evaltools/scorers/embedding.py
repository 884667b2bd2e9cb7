"""Scorers that measure the similarity of an output and its references with a local model."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from evaltools.errors import InputError
from evaltools.fingerprint import describe_value
from evaltools.models.bertscore import compute_bertscore
from evaltools.models.embedder import DEFAULT_EMBEDDING_MODEL, Embedder, pin_embedder
from evaltools.models.loading import Dtype, PinnedModel, pin_model
from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.tables import hash_json


@dataclass(frozen=True, kw_only=True)
class ModelScorer(Scorer):
    """Base class of scorers with models. Revisions are pinned at first use or signature, not at construction."""

    dtype: Dtype = "float32"

    required_case_columns: ClassVar[tuple[str, ...]] = ("reference",)
    is_check_by_default: ClassVar[bool] = False
    is_thread_safe: ClassVar[bool] = False
    revision_field_by_model_field: ClassVar[dict[str, str]] = {"model": "revision"}
    """Each field that names a model, and the field that has its revision."""
    embedding_model_field: ClassVar[str] = ""
    """The field that names an embedding model, if any."""

    def __post_init__(self) -> None:
        models = {name: getattr(self, name) for name in self.revision_field_by_model_field}
        self._set_fields(**{name: os.fspath(model) for name, model in models.items() if isinstance(model, os.PathLike)})
        super().__post_init__()

    @cached_property
    def pinned_models(self) -> dict[str, PinnedModel]:
        """The models that are specified by name or directory."""
        pinned_by_field = {}
        for name, field in self.revision_field_by_model_field.items():
            if isinstance(model := getattr(self, name), str):
                revision = getattr(self, field)
                pin = pin_embedder if name == self.embedding_model_field else pin_model
                pinned_by_field[name] = pinned = pin(model, revision, self.dtype)
                if pinned.is_local and revision not in (None, pinned.revision):
                    raise InputError(
                        f"scorer {self.kind}: the files in {model} are no longer those of {field} {revision}; "
                        f"restore them, or give the scorer again without {field}"
                    )
        return pinned_by_field

    @property
    def is_portable(self) -> bool:
        return all(isinstance(getattr(self, name), str) for name in self.revision_field_by_model_field)

    @property
    def params(self) -> dict[str, Any]:
        return super().params | {
            self.revision_field_by_model_field[name]: pinned.revision for name, pinned in self.pinned_models.items()
        }

    @cached_property
    def _model_identities(self) -> dict[str, str]:
        """Identifies a directory by its content and a function by its hash, so that reports omit paths and source."""
        names = {name: "folder" if pinned.is_local else pinned.name for name, pinned in self.pinned_models.items()}
        return {
            name: names.get(name) or f"function#{hash_json(describe_value(getattr(self, name)))}"
            for name in self.revision_field_by_model_field
        }

    def get_signature_params(self) -> dict[str, Any]:
        dtype = None if self.dtype == "float32" else self.dtype
        return super().get_signature_params() | self._model_identities | {"dtype": dtype}

    def prepare(self, cases: pl.DataFrame) -> Scorer:
        # A fresh copy: a directory's files, or what a function captures, may have changed since the last run.
        scorer = replace(self)
        Scorer.prepare(scorer, cases).get_signature_params()
        return scorer

    @cached_property
    def embedder(self) -> Embedder:
        name = self.embedding_model_field
        revision = getattr(self, self.revision_field_by_model_field[name])
        # The cache is shared across projects, and two functions may both have the revision "v1".
        version = revision and f"{self._model_identities[name]}@{revision}"
        model = self.pinned_models.get(name) or getattr(self, name)
        return Embedder(model, version=version, prefix=getattr(self, "prefix", None))


def build_reference_output_pairs(batch: Batch) -> pl.DataFrame:
    """Return the columns `row, reference, answer`, with one pair for each reference of each row."""
    references = batch.references
    return references.select("row", reference="text").with_columns(answer=batch.content.gather(references["row"]))


def select_best_pairs(pairs: pl.DataFrame, values: Sequence[float] | np.ndarray[Any, Any]) -> pl.DataFrame:
    """Select each row's pair with the highest value."""
    scored_pairs = pairs.with_columns(value=pl.Series(values, dtype=pl.Float64))
    return scored_pairs.sort("row", "value", descending=[False, True], maintain_order=True).unique(
        "row", keep="first", maintain_order=True
    )


@dataclass(frozen=True, kw_only=True)
class Embedding(ModelScorer):
    """The cosine similarity between the embeddings of the output and of its most similar reference.

    An empty output scores 0. It measures topic, not truth: a sentence is often closer to its negation than to its
    paraphrase.

    Parameters
    ----------
    model : str or callable, default "sentence-transformers/all-MiniLM-L6-v2"
        A sentence-transformers name or directory, or a function from a list of texts to their vectors.
    revision : str, optional
        Model revision. For a function, a version label that enables the disk cache.
    prefix : str, optional
        Text to put before the output and the reference. e5 models need ``"query: "``.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the values, and is in the signature.

    Examples
    --------
    >>> scorer = et.scorers.get("embedding", model=lambda texts: [[text.count("a"), text.count("b")] for text in texts])
    >>> round(scorer({"reference": "ab"}, {"output": "a"}).value, 3)
    0.707
    """

    model: str | Callable[..., Any] = DEFAULT_EMBEDDING_MODEL
    revision: str | None = None
    prefix: str | None = None

    kind: ClassVar[str] = "embedding"
    is_similarity_metric: ClassVar[bool] = True
    embedding_model_field: ClassVar[str] = "model"

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = build_reference_output_pairs(batch)
        return select_best_pairs(
            pairs, self.embedder.compute_cosines(pairs["answer"].to_list(), pairs["reference"].to_list())
        )


_DEFAULT_LAYER_BY_MODEL = {
    "distilbert-base-uncased": 5,
    "distilbert-base-multilingual-cased": 5,
    "distilroberta-base": 5,
    "bert-base-uncased": 9,
    "bert-base-multilingual-cased": 9,
    "bert-large-uncased": 18,
    "roberta-base": 10,
    "roberta-large": 17,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
    "deberta-xlarge-mnli": 40,
}
"""The layers that bert-score's authors found to correlate best with human judgments."""


@dataclass(frozen=True, kw_only=True)
class BertScore(ModelScorer):
    """BERTScore: the mean cosine similarity of each token with its best match in the other text.

    It equals bert-score without idf weights or rescaling, at the best reference. An empty output scores 0. Unrelated
    English scores about 0.7, and a changed number or an added "not" affects only one token.

    Parameters
    ----------
    model : str, default "distilbert/distilbert-base-uncased"
        Hugging Face name or local directory of an encoder.
    revision : str, optional
        Model revision. The default pins the cached or latest one.
    layer : int, optional
        The layer whose hidden states are compared. Required unless bert-score recommends one for `model`.
    measure : {"f", "precision", "recall"}, default "f"
        Average over the output's tokens (precision), the reference's (recall), or take their harmonic mean.
    dtype : {"float32", "float16", "bfloat16"}, default "float32"
        The precision of the model. Half precision is faster on a GPU, changes the values, and is in the signature.

    Examples
    --------
    >>> et.scorers.get("bertscore", measure="recall").name
    'bertscore_recall'
    """

    model: str = "distilbert/distilbert-base-uncased"
    revision: str | None = None
    layer: int | None = None
    measure: Literal["f", "precision", "recall"] = "f"

    kind: ClassVar[str] = "bertscore"
    is_similarity_metric: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        layer = _DEFAULT_LAYER_BY_MODEL.get(self.model.rpartition("/")[2]) if self.layer is None else self.layer
        if layer is None or layer < 0:
            raise InputError(f"scorer bertscore: set layer to the layer of {self.model} to read, from 0 to its last")
        self._set_fields(layer=layer)

    def get_default_name(self) -> str:
        return self.kind if self.measure == "f" else f"{self.kind}_{self.measure}"

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        pairs = build_reference_output_pairs(batch)
        texts = pairs["answer"].to_list(), pairs["reference"].to_list()
        precision, recall = compute_bertscore(self.pinned_models["model"], self.layer or 0, *texts).T
        total = precision + recall
        f_score = 2 * precision * recall / np.where(total == 0, 1, total)
        return select_best_pairs(pairs, {"f": f_score, "precision": precision, "recall": recall}[self.measure])
