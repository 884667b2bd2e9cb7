"""Running, validating, comparing and analyzing a suite, through Python and the command line.

Where no peer has the feature, the reference is pydantic-evals running one substring check on as many outputs.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from pydantic_evals.reporting import EvaluationReportAdapter
from suites import evaluate_with_peer, read_jsonl, read_output_texts, write_jsonl, write_suite
from workloads import OUTPUT_DIRECTORY, Peer, Workload, make_peer, run_workloads

import evaltools as et

HISTORY_RUN_COUNT = 10
SYSTEMS_MODULE = """
import json

TEXTS = {name: {row["id"]: row["output"] for row in map(json.loads, open(f"{name}.jsonl"))} for name in NAMES}


async def baseline(case):
    return TEXTS["baseline"][case["id"]]


async def candidate(case):
    return TEXTS["candidate"][case["id"]]
""".replace("NAMES", '("baseline", "candidate")')
PROJECT = """
cases = "cases.jsonl"
scorers = ["contains"]
systems = { baseline = { function = "systems:baseline" }, candidate = { function = "systems:candidate" } }
"""


def scale_peer(peer: Peer, factor: float, description: str) -> Peer:
    return replace(peer, name=f"{peer.name}, {description}", measure=lambda: factor * peer.measure())


def build_run_workloads(peer: Peer) -> Iterator[Workload]:
    Path("systems.py").write_text(SYSTEMS_MODULE)
    Path("eval.toml").write_text(PROJECT)
    systems = {}
    exec(SYSTEMS_MODULE, systems)
    systems = {name: systems[name] for name in ("baseline", "candidate")}
    output, scorers = OUTPUT_DIRECTORY, ["contains"]
    yield Workload(
        "score and save",
        lambda: et.score("cases.jsonl", "candidate.jsonl", scorers).save(output),
        ["score", "cases.jsonl", "candidate.jsonl", "--to", output],
        peer,
    )
    yield Workload(
        "run a function and score",
        lambda: et.score(et.generate("cases.jsonl", systems["candidate"], to=output), scorers=scorers).save(),
        ["run", "candidate", "--to", output],
        peer,
    )
    yield Workload(
        "sweep of 2 systems",
        lambda: et.run_sweep("cases.jsonl", systems, output, scorers=scorers).table,
        ["sweep", "--to", output],
        scale_peer(peer, 2, "2 runs"),
    )
    yield Workload(
        "sequential gate",
        lambda: et.run_sequential_gate("baseline", systems["candidate"], output).verdict,
        ["run", "candidate", "--stop-early", "--baseline", "baseline", "--to", output],
        peer,
    )


def judge_by_length(case: dict) -> str:
    return json.dumps({"rationale": "It is arbitrary.", "label": "YES" if len(case["input"]) % 5 else "NO"})


def build_validation_workloads(cases: list[dict], peer: Peer) -> Iterator[Workload]:
    size = len(cases)
    pairs = (
        case | {"output": cases[index - index % 2]["reference"], "label": index % 2 == 0}
        for index, case in enumerate(cases)
    )
    write_jsonl("pairs.jsonl", pairs)
    yield Workload("lint", lambda: et.lint("cases.jsonl", ["contains"]).report, ["lint", "cases.jsonl"], peer)
    get_variant_count = cache(lambda: et.audit("cases.jsonl", ["contains"]).variants.height)
    audit_peer = replace(
        peer, name=f"{peer.name}, as many outputs", measure=lambda: get_variant_count() / size * peer.measure()
    )
    yield Workload("audit", lambda: et.audit("cases.jsonl", ["contains"]).report, ["audit", "cases.jsonl"], audit_peer)
    yield Workload("calibrate a threshold", lambda: et.calibrate("pairs.jsonl", "token_f1").threshold, None, peer)
    judge = et.judges.get("relevance", judge_by_length)
    judgments = et.judge("candidate", judge, to="judgments")
    judgments.add_labels(et.load("candidate").verdicts.head(150).select("id", label=pl.col("outcome") == "pass"))
    yield Workload("calibrate a judge", lambda: et.calibrate_judge(judgments).report, None, peer)
    yield Workload("verify", lambda: et.verify("candidate").report, ["verify", "candidate"], peer)


def build_comparison_workloads(cases: list[dict]) -> Iterator[Workload]:
    for name in ("baseline", "candidate"):
        report = evaluate_with_peer(cases, read_output_texts(f"{name}.jsonl").get)
        Path(f"{name}.report.json").write_bytes(EvaluationReportAdapter.dump_json(report))

    def load_peer_report(name: str):
        return EvaluationReportAdapter.validate_json(Path(f"{name}.report.json").read_bytes())

    def compare_with_peer():
        return load_peer_report("candidate").console_table(baseline=load_peer_report("baseline"))

    peer = make_peer("pydantic-evals, diff table", "pydantic_evals", compare_with_peer)
    runs = ["baseline", "candidate"]
    yield Workload("compare", lambda: et.compare(*runs).report, ["compare", *runs], peer)
    yield Workload("gate", lambda: et.gate(et.compare(*runs)).verdict, ["gate", *runs], peer)
    yield Workload("power", lambda: et.power(et.compare(*runs)).report, ["power", *runs], peer)
    yield Workload("slice discovery", lambda: et.discover(et.compare(*runs)).table, None, peer)
    for index in range(HISTORY_RUN_COUNT):
        et.score("cases.jsonl", f"{runs[index % 2]}.jsonl", ["contains"]).save(f"history/{index}")
    history_peer = scale_peer(peer, HISTORY_RUN_COUNT - 1, "each pair")
    name = f"history of {HISTORY_RUN_COUNT} runs"
    yield Workload(name, lambda: et.history("history").report, ["history", "history"], history_peer)


def build_embedding_workloads(cases: list[dict]) -> Iterator[Workload]:
    """Both sides look up precomputed vectors, because embedding.py times the model."""
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(8, 384))
    vectors = {
        case["input"]: (centers[zlib.crc32(case["id"].encode()) % 8] + generator.normal(size=384)).astype(np.float32)
        for case in cases
    }

    def embed(texts):
        return np.array([vectors[text] for text in texts])

    scored = et.load("candidate")
    failed_ids = set(scored.failures["id"])

    def cluster_with_peer():
        from sklearn.cluster import AgglomerativeClustering
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.metrics import silhouette_score

        texts = [case["input"] for case in cases if case["id"] in failed_ids]
        points = embed(texts)
        labelings = [AgglomerativeClustering(count).fit_predict(points) for count in range(2, 13)]
        TfidfVectorizer().fit_transform(texts)
        return max(labelings, key=lambda labels: silhouette_score(points, labels, metric="cosine"))

    def find_duplicates_with_peer():
        import torch
        from sentence_transformers.util import paraphrase_mining_embeddings

        return paraphrase_mining_embeddings(torch.from_numpy(embed([case["input"] for case in cases])), top_k=1)

    yield Workload(
        "themes", lambda: et.themes(scored, embed).table, None, make_peer("scikit-learn", "sklearn", cluster_with_peer)
    )
    peer = make_peer("sentence-transformers", "sentence_transformers", find_duplicates_with_peer)
    yield Workload("near duplicates", lambda: et.near_duplicates(scored, embed), None, peer)


def build_ranking_workload(size: int) -> Workload:
    """Each case has 20 votes."""
    ratings = {f"model-{index}": 1000 + 10 * index for index in range(20)}
    votes = et.ranking.simulate(ratings, 20 * size, prompts=size, ties=0.2)
    votes.select("prompt_id", "model_a", "model_b", "winner").write_csv("votes.csv")

    def rank_with_peer():
        import evalica
        import pandas as pd

        table = pd.read_csv("votes.csv")
        winners = {"model_a": evalica.Winner.X, "model_b": evalica.Winner.Y, "tie": evalica.Winner.Draw}
        return evalica.bradley_terry(table["model_a"], table["model_b"], table["winner"].map(winners))

    peer = make_peer("evalica, no intervals", "evalica", rank_with_peer)
    return Workload("rank", lambda: et.rank("votes.csv").table, ["rank", "votes.csv"], peer)


def build_workloads(size: int) -> Iterator[Workload]:
    cases = write_suite(size)
    for name in ("baseline", "candidate"):
        et.score("cases.jsonl", f"{name}.jsonl", ["contains"]).save(name)
    peer = make_peer(
        "pydantic-evals",
        "pydantic_evals",
        lambda: evaluate_with_peer(read_jsonl("cases.jsonl"), read_output_texts("candidate.jsonl").get),
    )
    yield from build_run_workloads(peer)
    yield from build_validation_workloads(cases, peer)
    yield from build_comparison_workloads(cases)
    yield from build_embedding_workloads(cases)
    yield build_ranking_workload(size)


if __name__ == "__main__":
    run_workloads(build_workloads)
