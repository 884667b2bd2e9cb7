import numpy as np
import pytest
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

import evaltools as et
from evaltools.scoring.class_metrics import NO_LABEL
from evaltools.stats.classification import Predictions, estimate_macro_f1

SENTIMENTS = ["negative", "neutral", "positive"]


def draw_predictions(seed, accuracy, case_count=120):
    expected = np.random.default_rng(0).choice(SENTIMENTS, case_count, p=[0.6, 0.1, 0.3])
    rng = np.random.default_rng(seed)
    errors = rng.choice([*SENTIMENTS, NO_LABEL], case_count)
    return expected.tolist(), np.where(rng.random(case_count) < accuracy, expected, errors).tolist()


def score_predictions(expected, predicted, scorer="classification"):
    rows = [{"reference": label, "output": f"It is {name}."} for label, name in zip(expected, predicted, strict=True)]
    return et.score(rows, scorers=[scorer])


@pytest.mark.parametrize(
    ("labels", "output", "expected"),
    [
        (["spam", "not spam"], "**SPAM**", "spam"),
        (["spam", "not spam"], "This isn't spam.", "not spam"),
        (["spam", "not spam"], "not_spam", "not spam"),
        (["spam", "not spam"], "spammy", None),
        (SENTIMENTS, "Positive. There is a negative remark, though.", "positive"),
        (SENTIMENTS, "Sentiment: negative\nReason: it lacks positive words", "negative"),
        (SENTIMENTS, '{"label": "negative", "why": "few positive words"}', "negative"),
        (SENTIMENTS, "It is neither positive nor negative, so neutral", "neutral"),
        (SENTIMENTS, "Labels: positive, negative or neutral\nAnswer: positive", "positive"),
        (SENTIMENTS, '"Positive," "negative," and "neutral" all fit.', None),
        (SENTIMENTS, "positive or negative", None),
        (SENTIMENTS, "non-positive", None),
        (["yes", "no"], "Yes. There is no doubt.", "yes"),
        (["yes", "no"], "No it is not", "no"),
        (["yes", "no"], "I have no idea", None),
        (["-1", "1"], "Label: -1", "-1"),
        (["-1", "1"], "1.5", None),
        (["C", "C++"], "It is written in C++.", "C++"),
        (["正面", "负面"], "这条评论是负面的", "负面"),
    ],
)
def test_only_the_named_label_passes(labels, output, expected):
    scorer = et.scorers.get("classification", labels=labels)
    passing = [label for label in labels if scorer({"reference": label}, {"output": output}).passed]
    assert passing == ([expected] if expected else [])


@pytest.mark.parametrize("seed", range(3))
def test_report_equals_scikit_learn(seed):
    expected, predicted = draw_predictions(seed, 0.6)
    entry = score_predictions(expected, predicted).report["scorers"]["classification"]
    assert entry["macro_f1"] == pytest.approx(metrics.f1_score(expected, predicted, labels=SENTIMENTS, average="macro"))
    columns = metrics.precision_recall_fscore_support(expected, predicted, labels=SENTIMENTS)
    for name, values in zip(("precision", "recall", "f1", "n"), columns, strict=True):
        assert [entry["classes"][label][name] for label in SENTIMENTS] == pytest.approx(values)
    matrix = metrics.confusion_matrix(expected, predicted, labels=[*SENTIMENTS, NO_LABEL])[:-1]
    assert [list(row.values()) for row in entry["matrix"].values()] == matrix.tolist()
    negative = entry["classes"]["negative"]
    wilson = proportion_confint(matrix[0, 0], matrix[0].sum(), method="wilson")
    assert (negative["recall_low"], negative["recall_high"]) == pytest.approx(wilson)


def test_incomplete_output_is_a_miss_and_an_unpredicted_class_has_no_precision():
    rows = [{"reference": "cat", "output": "cat"}, {"reference": "dog", "output": "dog", "status": "timeout"}]
    entry = et.score(rows, scorers="classification").report["scorers"]["classification"]
    assert entry["macro_f1"] == 0.5
    assert (entry["classes"]["dog"]["recall"], entry["classes"]["dog"]["precision"]) == (0, None)


def test_macro_f1_interval_covers_the_true_value():
    rng, joint = np.random.default_rng(0), np.array([[0.62, 0.03, 0.05], [0.03, 0.06, 0.01], [0.04, 0.01, 0.15]])
    true_value = np.mean(2 * np.diag(joint) / (joint.sum(axis=0) + joint.sum(axis=1)))
    samples = (np.divmod(rng.choice(9, 60, p=joint.ravel()), 3) for _ in range(200))
    estimates = [estimate_macro_f1(Predictions(*sample, np.arange(60)), 3) for sample in samples]
    assert np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates]) >= 0.93


def test_comparison_has_the_paired_change_of_each_class():
    (expected, before), (_, after) = draw_predictions(1, 0.9), draw_predictions(2, 0.5)
    comparison = et.compare(score_predictions(expected, before), score_predictions(expected, after))
    entry = comparison.report["scorers"]["classification"]
    f1_before, f1_after = (
        metrics.f1_score(expected, side, labels=SENTIMENTS, average=None) for side in (before, after)
    )
    assert [entry["classes"][label]["f1"]["delta"] for label in SENTIMENTS] == pytest.approx(f1_after - f1_before)
    assert entry["macro_f1"]["delta"] == pytest.approx(np.mean(f1_after - f1_before))
    assert entry["macro_f1"]["high"] < 0
    hits = [np.array(side)[np.array(expected) == "positive"] == "positive" for side in (before, after)]
    p_value = mcnemar(metrics.confusion_matrix(*hits)).pvalue
    assert entry["classes"]["positive"]["recall"]["p_value"] == pytest.approx(p_value)


def test_saved_run_keeps_its_classes_even_with_an_extract_function(tmp_path):
    scorer = et.scorers.get("classification", extract=lambda text: text.split()[-1])
    scored = score_predictions(*draw_predictions(0, 0.7, 20), scorer)
    scored.save(tmp_path)
    assert et.load(tmp_path).report["scorers"] == scored.report["scorers"]
    assert scored.report["scorers"]["classification"]["classes"].keys() == set(SENTIMENTS)


def test_invalid_labels():
    with pytest.raises(et.InputError, match="differ in more than case"):
        et.scorers.get("classification", labels=["Spam", "spam"])
    with pytest.raises(et.InputError, match="is not in labels"):
        et.scorers.get("classification", labels=["a", "b"])({"reference": "c"}, {"output": "c"})
    with pytest.raises(et.InputError, match="too many"):
        et.score([{"reference": f"r{index}", "output": ""} for index in range(501)], scorers="classification")
