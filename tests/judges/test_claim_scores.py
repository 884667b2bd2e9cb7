import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import evaltools as et
from evaltools.judges.claim_scores import WEIGHTS
from evaltools.judges.evidence import ContextIndex
from evaltools.models.classifier import SequenceClassifier
from tests.tiny_models import save_tiny_model
from training.faithfulness import datasets, fit

FACT = "The museum in Lübeck opens at nine on weekdays."
LONG_CONTEXT = " ".join([FACT, *(f"Bus {number} stops beside the harbor." for number in range(100, 130))])


@pytest.mark.parametrize(
    ("claim", "expected_share"),
    [("The museum in Lubeck", 1), ("The museum never opens at", 0.5), ("Lubeck", 1), ("Hamburg", 0), ("", 0)],
)
def test_copy_share_counts_bigrams_and_ignores_accents(claim, expected_share):
    assert ContextIndex(FACT).compute_copy_share(claim) == expected_share


@pytest.mark.models
@pytest.mark.parametrize("context", [FACT, LONG_CONTEXT], ids=["whole", "excerpt"])
@pytest.mark.parametrize(
    ("output", "probabilities", "expected"),
    [
        ("Doors unlock at nine, Monday to Friday.", [0.99, 0.009, 0.001], True),
        ("The museum in Lübeck never opens at nine on weekdays.", [0.05, 0.05, 0.9], False),
        ("The museum in Lübeck opens at nine on 200 weekdays.", [0.5, 0.49, 0.01], False),
        ("Elephants dislike pepper.", [0.05, 0.9, 0.05], False),
    ],
    ids=["paraphrase", "contradicted copy", "invented number", "unrelated"],
)
def test_verdict_for_class_probabilities(tmp_path, monkeypatch, context, output, probabilities, expected):
    monkeypatch.setattr(
        SequenceClassifier,
        "predict_probabilities",
        lambda self, premises, _: [np.array([[probabilities]])] * len(premises),
    )
    labels = dict(enumerate(["entailment", "neutral", "contradiction"]))
    model = save_tiny_model(tmp_path / "model", "AutoModelForSequenceClassification", id2label=labels)
    judge = et.judges.get("faithfulness", et.judges.NLI(model))
    judgments = et.judge([{"context": context, "output": output}], judge, to=tmp_path / "judged")
    assert judgments.table["passed"].to_list() == [expected]


def test_fit_equals_scikit_learn_for_answers_with_one_claim(monkeypatch):
    monkeypatch.setattr(fit, "MAX_WEIGHTS", {})
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, len(WEIGHTS)))
    labels = features[:, 0] - features[:, 1] + rng.logistic(size=200) > 0
    answers = [fit.Answer("source", row[None], label, 1.0, 0) for row, label in zip(features, labels, strict=True)]
    expected = LogisticRegression(C=1 / fit.L2_PENALTY, fit_intercept=False, tol=1e-8).fit(features, labels).coef_[0]
    assert fit.fit_weights(answers) == pytest.approx(expected, abs=1e-3)


def test_rag_answer_splits_share_no_passage():
    development, held_out = (
        {passage for row in datasets.load_rag_answers(split) for passage in row["context"].split("\n\n")}
        for split in ("development", "held-out")
    )
    assert len(development) == len(held_out) == 18 and not development & held_out
