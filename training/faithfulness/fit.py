"""Fit the weights of the default faithfulness judge on development rows. See README.md in this directory.

python -m training.faithfulness.fit DATA [--exclude-source halueval]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import evaltools as et
from evaltools.judges.claim_scores import WEIGHTS
from evaltools.judges.classifier import SMALL_NLI_MODEL
from training.faithfulness import datasets

FOLD_COUNT = 5
L2_PENALTY = 1.0
MAX_WEIGHTS = {
    # XSum's labels accept many numbers that the article lacks, so an unbounded weight would pass invented numbers.
    "has_missing_number": -2.0,
    # HaluEval's right answers are copied from the passage. Without HaluEval, the weight is about this.
    "uncontradicted_copy_share": 0.6,
    # Many of its right answers need two sentences, so an unbounded weight would pass a name from an unrelated one.
    "is_detached": -0.7,
}


class Answer(NamedTuple):
    source: str
    features: np.ndarray
    """A row for each claim."""
    label: bool
    sample_weight: float
    fold: int


def load_sources(data: Path) -> dict[str, tuple[list[dict], float]]:
    """Return the development rows of each source, and the source's weight in the loss."""
    split = "development"
    return {
        "halueval": (datasets.limit_class_size(datasets.load_halueval(data, split), 200), 1.0),
        "halueval-swaps": (datasets.limit_class_size(datasets.load_halueval_swaps(data, split), 50), 0.3),
        "aggrefact-xsum": (datasets.load_aggrefact(data, split, "xsum"), 1.5),
        "aggrefact-cnndm": (datasets.limit_class_size(datasets.load_aggrefact(data, split, "cnndm"), 100), 0.6),
        "rag-answers": (datasets.load_rag_answers(split), 1.0),
        "example": (datasets.load_example_answers(neighbor_count=0), 0.3),
        "example-long": (datasets.load_example_answers(neighbor_count=2), 0.3),
    }


def build_answers(source: str, rows: list[dict], source_weight: float) -> list[Answer]:
    """Return the `rows` whose verdict depends on the weights. Both labels get the same total weight."""
    features = et.judges.NLI(SMALL_NLI_MODEL).compute_claim_features(rows)
    labels = [row["label"] for row in rows]
    # Rows with the same question, or else the same passage, are in the same fold.
    folds = [datasets.hash_text(f"fold {row.get('input') or row['context']}") % FOLD_COUNT for row in rows]
    return [
        Answer(source, claim_features, label, source_weight / labels.count(label), fold)
        for claim_features, label, fold in zip(features, labels, folds, strict=True)
        if len(claim_features)
    ]


def select_weakest_claims(answers: list[Answer], weights: np.ndarray) -> np.ndarray:
    """Return the features of each answer's claim with the lowest score."""
    return np.array([answer.features[(answer.features @ weights).argmin()] for answer in answers])


def fit_weights(answers: list[Answer]) -> np.ndarray:
    """Minimize the L2-regularized logistic loss of each answer's weakest claim."""
    signs = np.array([1 if answer.label else -1 for answer in answers])
    sample_weights = np.array([answer.sample_weight for answer in answers])
    sample_weights /= sample_weights.mean()

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        features = select_weakest_claims(answers, weights)
        margins = signs * (features @ weights)
        loss = sample_weights @ np.logaddexp(0, -margins) + L2_PENALTY / 2 * weights @ weights
        return loss, L2_PENALTY * weights - features.T @ (sample_weights * signs * expit(-margins))

    initial_weights = np.array([float(name == "entailment_log_odds") for name in WEIGHTS])
    bounds = [(None, MAX_WEIGHTS.get(name)) for name in WEIGHTS]
    return minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B", bounds=bounds).x


def print_cross_validation(answers: list[Answer]) -> None:
    sources, labels, folds = (
        np.array([getattr(item, name) for item in answers]) for name in ("source", "label", "fold")
    )
    passed = np.zeros(len(answers), dtype=bool)
    for fold in range(FOLD_COUNT):
        weights = fit_weights([answer for answer in answers if answer.fold != fold])
        passed[folds == fold] = (select_weakest_claims(answers, weights) @ weights > 0)[folds == fold]
    for source in dict.fromkeys(sources):
        false_fails, false_passes = ((passed != labels)[(sources == source) & (labels == label)] for label in (1, 0))
        print(
            f"{source}: {len(false_fails)} faithful and {len(false_passes)} not; cross-validated balanced accuracy "
            f"{1 - (false_fails.mean() + false_passes.mean()) / 2:.1%}, false passes {false_passes.mean():.1%}, "
            f"false fails {false_fails.mean():.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with halueval/ and aggrefact/")
    parser.add_argument("--exclude-source", help="the prefix of the sources to leave out")
    arguments = parser.parse_args()
    all_answers = [
        answer
        for source, (rows, source_weight) in load_sources(arguments.data).items()
        if not (arguments.exclude_source and source.startswith(arguments.exclude_source))
        for answer in build_answers(source, rows, source_weight)
    ]
    print_cross_validation(all_answers)
    print("WEIGHTS =", dict(zip(WEIGHTS, fit_weights(all_answers).round(2).tolist(), strict=True)))
