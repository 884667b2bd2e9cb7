"""Remake what the lessons read by default: `python data/lessons/record.py [PART ...]`, all parts if none is named."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import evaltools as et

HERE = Path(__file__).resolve().parent
DATA = HERE.parent
LANGUAGE_MODEL = "distilbert/distilgpt2"
SENTENCES = {
    "true": "The capital of Australia is Canberra.",
    "false": "The capital of Australia is Sydney.",
    "shuffled": "Australia of is capital The Canberra.",
}


def bot(temporary_directory):
    for name in ("baseline", "candidate"):
        outputs = et.example.project().generate(name, to=temporary_directory / name).outputs
        outputs.select("id", "output", "retrieved", "output_tokens").write_ndjson(HERE / f"{name}.jsonl")


def similarity(temporary_directory):
    pairs = pl.read_ndjson(DATA / "pairs_held_out.jsonl").head(60)
    texts = pl.concat([pairs["reference"], pairs["output"]]).unique(maintain_order=True)
    vectors = et.scorers.get("embedding").embedder(texts.to_list())
    pl.DataFrame({"text": texts, "vector": vectors}).write_parquet(HERE / "vectors.parquet")
    values = et.score(pairs, scorers=["entailment"]).scores.select("id", entailment=pl.col("value").round(4))
    pairs.join(values, on="id", maintain_order="left").write_ndjson(HERE / "pairs.jsonl")


def matches(temporary_directory):
    cases = et.read_cases(DATA / "judging" / "cases.jsonl").head(8)
    right = et.read_outputs(DATA / "judging" / "baseline.jsonl").join(cases, on="id", how="semi")
    players = {"answers": right, "shrugs": cases.select("id", output=pl.lit("No idea."))}
    judge = et.judges.get("pairwise", system=et.systems.Local(LANGUAGE_MODEL))
    played = et.judges.pairwise(cases, players, judge, to=temporary_directory / "matches").matches
    played.drop("time").write_ndjson(HERE / "matches.jsonl")


def programs(temporary_directory):
    tables = (DATA / "execution" / f"code_{name}.jsonl" for name in ("tasks", "examples"))
    scored = et.score(*tables, [et.scorers.get("code", timeout=2)])
    verdicts = scored.outputs.join(scored.scores, on=["id", "sample"]).sort("id", "sample")
    verdicts.select("id", "sample", "output", "passed", "reason").write_ndjson(HERE / "programs.jsonl")


def perplexity(temporary_directory):
    texts = pl.read_ndjson(DATA / "texts.jsonl").to_dicts()
    texts += [{"id": f"sentence-{name}", "text": text} for name, text in SENTENCES.items()]
    result = et.perplexity(texts, LANGUAGE_MODEL)
    result.table.with_columns(signature=pl.lit(result.signature)).write_ndjson(HERE / "perplexity.jsonl")


PARTS = {part.__name__: part for part in (bot, similarity, matches, programs, perplexity)}

if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        for part in [PARTS[name] for name in sys.argv[1:] or PARTS]:
            part(Path(directory))
