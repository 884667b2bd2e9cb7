"""A support bot that needs no model: BM25 finds documents, and the answer is their best-matching sentence.

A system is any function of a case. `baseline` and `candidate` differ in one setting: the candidate wants
stronger evidence before it answers, so it should bluff less and may refuse more.
"""

import json
import re
from pathlib import Path

from evaltools.systems import BM25
from evaltools.systems.retrieval import words

INDEX = BM25(Path(__file__).with_name("corpus.jsonl"), k=3)


def baseline(case):
    return respond(case, min_score=2.0)


def candidate(case):
    return respond(case, min_score=3.0)


def respond(case, min_score):
    """An outputs row: the answer, the ids retrieved, and the answer's length in words and marks."""
    documents = INDEX.search(case["input"])
    scores = [document["score"] for document in documents] + [0, 0]
    terms = set(words([case["input"]])[0])
    weak, tied = scores[0] < min_score, scores[0] <= 1.25 * scores[1]
    if len(terms) <= 2 and (weak or tied):
        output = "Could you tell me which feature or plan you mean?"
    elif weak:
        output = "Sorry, I can't help with that."
    else:
        output = format_answer(case, *find_best_sentence(terms, documents))
    return {
        "output": output,
        "retrieved": [document["id"] for document in documents],
        "output_tokens": len(re.findall(r"\w+|\S", output)),
    }


def find_best_sentence(terms, documents):
    """The sentence that shares most with the question, allowing for its document's score, and its source."""
    ranked = [
        (len(terms & set(words([sentence])[0])) + document["score"] / 2, sentence, document["id"])
        for document in documents
        for sentence in re.split(r"(?<=\.) ", document["text"])
    ]
    return max(ranked, key=lambda entry: entry[0])[1:]


def format_answer(case, sentence, source):
    """The sentence in the shape that the case asks for."""
    if schema := case.get("json_schema"):
        fields = schema.get("properties", {})
        return json.dumps({name: value(field.get("type"), sentence) for name, field in fields.items()})
    if count := case.get("bullets"):
        return "\n".join(f"- {item}" for item in items(sentence)[-count:]) + f" [{source}]"
    if budget := case.get("token_budget"):
        return " ".join(sentence.split()[-(budget // 3) :]) + f" [{source}]"
    return f"{sentence} [{source}]"


def value(kind, sentence):
    if kind in ("integer", "number"):
        number = re.search(r"[1-9]\d*(\.\d+)?|0\.\d+", sentence.replace(",", ""))
        return json.loads(number[0]) if number else None
    return items(sentence) if kind == "array" else sentence


def items(sentence):
    return re.split(r",? (?:and|or) |, ", sentence.rstrip("."))
