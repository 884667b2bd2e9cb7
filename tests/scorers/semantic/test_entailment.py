import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.scorers.semantic.facts import extract_facts
from tests import tiny_models


@pytest.fixture(scope="module")
def always_entailing_scorer(tmp_path_factory):
    """With a model for which everything is entailed, only the rules can fail an answer."""
    directory = tmp_path_factory.mktemp("nli")
    labels = {0: "entailment", 1: "entailed too"}
    tiny_models.save_tiny_model(directory, "AutoModelForSequenceClassification", id2label=labels)
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(directory)
    model.classifier.bias.data[0] = 50
    model.save_pretrained(directory)
    return et.scorers.get("semantic_match", model=directory, embedding_model=tiny_models.embed_bag_of_words)


@pytest.mark.parametrize(
    ("reference", "output", "reason"),
    [
        ("It takes 30 days.", "It takes 60 days.", "the number 30 is missing; the answer has 60"),
        ("It takes 30 days.", "It takes some days.", "the number 30 is missing; expected"),
        ("It is -5 outside.", "It is 5 outside.", "the number -5 is missing"),
        ("It is on the Enterprise plan.", "It is on the Team plan.", '"enterprise" became "team"'),
        ("Write to a@example.com.", "Write to b@example.com.", '"a@example.com" became "b@example.com"'),
        ("It costs $50.", "It costs 50 euros.", '"$" became "€"'),
        ("It is available.", "It isn't available.", 'the negation differs: the answer has "isnt"'),
        ("It is not available.", "It is available.", 'the negation differs: the reference has "not"'),
        ("It cannot sync.", "It is not true that it cannot sync.", "the negation differs"),
        ("30 days", "You cannot return it after 30 days", "the negation differs"),
        ("Files are encrypted.", "Bananas ripen", "the answer is not about the reference"),
        ("Files are encrypted.", " ", "the answer has no words"),
    ],
)
def test_reason_names_difference(always_entailing_scorer, reference, output, reason):
    score = always_entailing_scorer({"reference": reference}, {"output": output})
    assert score.passed is False
    assert score.reason.startswith(reason)


@pytest.mark.parametrize(
    ("question", "reference", "output"),
    [
        (None, "It costs $2,000.50 for 30 days.", "For thirty days it costs 2000.5 dollars."),
        (None, "Free allows 2 members.", "No, Free allows two members."),
        ("What do 3 seats on Team cost?", "On Team, 3 seats cost $30.", "They cost $30 in all, says Billing."),
        ([{"role": "user", "content": "What do 3 seats cost?"}], "3 seats cost $30.", "They cost $30."),
        (None, "Paris", "It is Paris, not Lyon."),
        (None, "👍", "👍"),
    ],
)
def test_rules_accept_paraphrases(always_entailing_scorer, question, reference, output):
    assert always_entailing_scorer({"input": question, "reference": reference}, {"output": output}).passed


def test_reason_describes_closest_reference(always_entailing_scorer):
    score = always_entailing_scorer({"reference": ["Call 555.", "It takes 30 days."]}, {"output": "It takes 60 days."})
    assert 'expected "It takes 30 days."' in score.reason


def test_extract_facts_known_answer():
    [facts] = extract_facts(pl.Series(["No, the Team plan isn't $2.50 for 09 days."]))
    assert (facts.numbers, facts.entities, facts.negations) == (("2.5", "9"), ("team", "$"), ("isnt",))


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_extract_facts_accepts_arbitrary_text(texts):
    assert len(extract_facts(pl.Series(texts))) == len(texts)


@pytest.mark.models
def test_question_is_used_and_revisions_are_in_signature():
    scorer = et.scorers.get("semantic_match")
    assert len(re.findall("revision:[0-9a-f]{40}", scorer.signature)) == 2
    assert scorer.get_used_columns(["input", "reference", "topic"]) == ["reference", "input"]
    case = {"input": "How long does the trial last?", "reference": "The trial lasts 14 days."}
    assert scorer(case, {"output": "14 days."}).passed
    assert not scorer(case, {"output": "14 weeks."}).passed
