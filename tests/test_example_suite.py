"""The example suite agrees with itself.

Nothing here imports evaltools, so a fault in its matching cannot hide a fault in the labels.
"""

import json
import re
from collections import Counter
from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
NUMBER_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS)}
JSON_TYPES = {"integer": int, "number": (int, float), "string": str, "array": list}


def read_records(name):
    return [json.loads(line) for line in (DATA / name).read_text(encoding="utf-8").splitlines()]


DOCUMENTS = read_records("corpus.jsonl")
TEXTS = {document["id"]: document["text"] for document in DOCUMENTS}
CASES = read_records("golden_v1.jsonl")
ANSWERABLE = [case for case in CASES if case["expected_behavior"] == "answer"]


def tokenize_text(text):
    tokens = re.findall(r"\d+\.\d+|\w+|[$%]", re.sub(r"(?<=\d),(?=\d{3})", "", text.casefold()))
    return " ".join(DIGITS.get(token, token) for token in tokens)


def contains_phrase(text, phrase):
    return f" {tokenize_text(phrase)} " in f" {tokenize_text(text)} "


def get_phrases(column):
    pairs = [(case, phrase) for case in CASES for phrase in case.get(column, [])]
    assert pairs
    return pairs


def select_cases(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    assert cases
    return cases


def test_ids_and_inputs_are_unique():
    assert len({case["id"] for case in CASES}) == len(CASES)
    assert len({tokenize_text(case["input"]) for case in CASES}) == len(CASES)
    assert len(TEXTS) == len(DOCUMENTS) == 60


def test_documents_are_short():
    assert [name for name, text in TEXTS.items() if not 25 <= len(text.split()) <= 40] == []


def test_every_case_can_be_sliced_and_has_no_blank():
    for case in CASES:
        assert {"cluster", "topic", "difficulty", "kind"} <= case.keys(), case["id"]
        assert all(case.values()), case["id"]


def test_clusters_are_many_and_small():
    sizes = Counter(case["cluster"] for case in CASES)
    assert len(sizes) >= 270
    assert max(sizes.values()) <= 4


def test_only_answerable_cases_have_an_answer_key():
    key = {"reference", "must_contain", "expected_sources"}
    for case in CASES:
        assert key & case.keys() == (key if case["expected_behavior"] == "answer" else set()), case["id"]


def test_the_sources_are_exactly_the_corpus():
    assert {source for case in ANSWERABLE for source in case["expected_sources"]} == TEXTS.keys()


def test_references_contain_the_required_phrases():
    assert [c["id"] for c, phrase in get_phrases("must_contain") if not contains_phrase(c["reference"], phrase)] == []


def test_references_lack_the_forbidden_phrases():
    assert [c["id"] for c, phrase in get_phrases("must_not_contain") if contains_phrase(c["reference"], phrase)] == []


def test_echoing_the_input_does_not_pass():
    assert [c["id"] for c, phrase in get_phrases("must_contain") if contains_phrase(c["input"], phrase)] == []


def test_sources_contain_every_answer_that_needs_no_arithmetic():
    unsupported = [
        case["id"]
        for case, phrase in get_phrases("must_contain")
        if case["kind"] != "arithmetic" and not any(contains_phrase(TEXTS[s], phrase) for s in case["expected_sources"])
    ]
    assert unsupported == []


def test_json_cases_name_their_keys_and_references_fit_the_schema():
    for case in select_cases("json"):
        answer, schema = json.loads(case["reference"]), case["json_schema"]
        assert list(answer) == schema["required"], case["id"]
        for key, value in answer.items():
            assert f'"{key}"' in case["input"], case["id"]
            assert isinstance(value, JSON_TYPES[schema["properties"][key]["type"]]), case["id"]


def test_bullet_cases_state_their_count_and_references_meet_it():
    for case in select_cases("bullets"):
        assert contains_phrase(case["input"], f"exactly {case['bullets']}"), case["id"]
        assert [line[:2] for line in case["reference"].splitlines()] == ["- "] * case["bullets"], case["id"]


def test_brief_references_fit_their_budget():
    for case in select_cases("brief"):
        # Some tokenizers spend a token on every digit and every mark.
        assert len(re.findall(r"[A-Za-z]+|\S", case["reference"])) <= case["token_budget"], case["id"]


def test_quoting_a_source_does_not_solve_the_arithmetic():
    for case in select_cases("arithmetic"):
        quoted = " ".join(TEXTS[source] for source in case["expected_sources"])
        assert not all(contains_phrase(quoted, phrase) for phrase in case["must_contain"]), case["id"]
