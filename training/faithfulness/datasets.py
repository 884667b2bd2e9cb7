"""Labeled answers for fitting and measuring the default faithfulness judge, in a development and a held-out split."""

import gzip
import hashlib
import json
import random
import re
from pathlib import Path

import evaltools as et
from evaltools.judges.inputs import compute_answer_hashes
from evaltools.judges.judgments import prepare_judgments

_ALTERNATIVES_PATTERN = re.compile(r"\{(.*?)\|(.*?)\}")


def hash_text(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest()[:8], 16)


def read_split(path: Path, passage_key: str, order_key: str, split: str) -> list[dict]:
    """Return the rows of `split` in a fixed pseudorandom order. No passage is in both splits."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if hash_text(row[passage_key]) % 2 == (split == "held-out")]
    return sorted(rows, key=lambda row: hash_text(row[order_key]))


def load_halueval(data: Path, split: str) -> list[dict]:
    return [
        {"input": row["question"], "context": row["knowledge"], "output": row[key], "label": key == "right_answer"}
        for row in read_split(data / "halueval" / "qa.jsonl.gz", "knowledge", "question", split)
        for key in ("right_answer", "hallucinated_answer")
    ]


def load_halueval_swaps(data: Path, split: str) -> list[dict]:
    """Pair each right answer with another name or year from its passage, so that both are short and copied."""
    rows = []
    for row in load_halueval(data, split)[::2]:
        known_text, is_number = f"{row['input']} {row['output']}".lower(), row["output"][0].isdigit()
        spans = re.findall(r"(?<=[a-z,] )(?:[A-Z][a-z]+(?: [A-Z][a-z]+)*|\d{4})", row["context"])
        spans = [
            span
            for span in spans
            if span[0].isdigit() == is_number and not any(word[:5] in known_text for word in span.lower().split())
        ]
        if spans and row["output"] not in ("yes", "no"):
            rows += [row, row | {"output": random.Random(row["input"]).choice(spans), "label": False}]
    return rows


def load_aggrefact(data: Path, split: str, origin: str) -> list[dict]:
    return [
        {"context": row["doc"], "output": row["summary"], "label": bool(int(row["label"]))}
        for row in read_split(data / "aggrefact" / "val.jsonl.gz", "doc", "summary", split)
        if row["origin"] == origin
    ]


def load_expertqa(data: Path) -> list[dict]:
    """Return the claims that an expert rated against passages in the data, in a seeded random order."""
    rows = []
    for line in (data / "expertqa" / "rand_test.jsonl").read_text(encoding="utf-8").splitlines():
        for answer in json.loads(line)["answers"].values():
            for claim in answer["claims"]:
                passages = [text for item in claim["evidence"] if (text := item.partition("\n\n")[2].strip())]
                if passages and claim["support"] in ("Complete", "Partial", "Incomplete"):
                    is_supported = claim["support"] == "Complete"
                    rows.append({"context": passages, "output": claim["claim_string"], "label": is_supported})
    random.Random(0).shuffle(rows)
    return rows


def load_rag_answers(split: str) -> list[dict]:
    """Return both variants of each answer in rag_answers.txt. Half of the contexts include two unrelated passages."""
    text = Path(__file__).with_name("rag_answers.txt").read_text(encoding="utf-8")
    blocks = [block.splitlines() for block in text.split("\n\n")][split == "held-out" :: 2]
    rows = []
    for index, (passage, question, *answers) in enumerate(blocks):
        before, after = (blocks[(index + offset) % len(blocks)][0] for offset in (1, 2))
        context = "\n\n".join([before, passage, after]) if index % 2 else passage
        for answer in answers:
            for group, label in ((r"\1", True), (r"\2", False)):
                output = _ALTERNATIVES_PATTERN.sub(group, answer).replace("\\n", "\n")
                rows.append({"input": question, "context": context, "output": output, "label": label})
    return rows


def load_example_answers(neighbor_count: int) -> list[dict]:
    """Return the judge notebook's labeled answers, with `neighbor_count` other documents on each side of a context."""
    directory = et.example.HOME / "data" / "judging"

    def read_rows(name: str) -> list[dict]:
        return list(map(json.loads, (directory / name).read_text(encoding="utf-8").splitlines()))

    cases = {case["id"]: case for case in read_rows("cases.jsonl")}
    labels = {row["key"]: row["value"] for row in read_rows("judged/labels.jsonl") if row["task"].startswith("label")}
    judge, rows = et.judges.get("faithfulness"), {}
    for name in ("baseline.jsonl", "candidate.jsonl"):
        prepared = prepare_judgments(directory / "cases.jsonl", directory / name, judge)
        hashes = compute_answer_hashes(judge, prepared.cases, prepared.outputs)
        for case_id, output, answer_hash in zip(
            prepared.outputs["id"], prepared.outputs["output"], hashes, strict=True
        ):
            if (key := f"{case_id}#{answer_hash}") in labels:
                rows[key] = cases[case_id] | {"output": output, "label": labels[key] == "YES"}
    documents = sorted({row["context"] for row in rows.values()})
    for row in rows.values():
        index = documents.index(row["context"])
        indices = range(index - neighbor_count, index + neighbor_count + 1)
        row["context"] = "\n\n".join(documents[other % len(documents)] for other in indices)
    return list(rows.values())


def limit_class_size(rows: list[dict], class_size: int) -> list[dict]:
    """Return the first `class_size` rows of each label."""
    return [row for label in (True, False) for row in [row for row in rows if row["label"] == label][:class_size]]
