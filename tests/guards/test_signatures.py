"""Scorer signatures and judge versions are stored in runs: a change invalidates users' scores, judgments and labels.

After raising a version on purpose, run this file with EVALTOOLS_PIN=1 and review the diff of signatures.json.
"""

import json
import os
import re
from pathlib import Path

import pytest

import evaltools as et

PINS_PATH = Path(__file__).with_name("signatures.json")
ENVIRONMENT_VERSION_PATTERN = re.compile(r"\|(python|py3langid):[^|]+")
MODEL_SCORERS = ["bertscore", "embedding", "entailment", "semantic_match"]
SCORERS_WITH_REQUIRED_SETTINGS = ["regex"]
SCORERS_WITH_SETTINGS = [
    "behavior(refusal_markers=['en voi auttaa'], clarify_markers=['pick a plan'])",
    "bleu(tokenize='intl')",
    "cider(documents=['a red car stops', 'a blue bus waits'])",
    "citation_format(pattern='<([a-z]+)>', every_case=False)",
    "citation_resolves(index=['plans', 'refunds'])",
    "code(timeout=2, memory_mb=512, trusted=True, processes=4, file_mb=8, output_mb=1, seed=7)",
    "contains(diagnostic=True)",
    "contains(label='facts', where={'capability': ['billing', 'plans']})",
    "json(fences=True, formats=True, schema={'type': 'object'})",
    "mrr@10",
    "numeric(tolerance=0.01)",
    "recall(k=3)",
    "regex(pattern='^ORD-[0-9]+$')",
    "rouge(variant='rougeLsum', measure='precision', stem=True)",
    "rouge1_recall",
    "sql(timeout=2, max_rows=10, tolerance=0.001, folder='databases')",
    "token_budget(tokenizer='tokenizer.json')",
    "token_f1(threshold=0.61, calibration='3f9c2a7b10de')",
    "tool_match(ordered=True)",
]
JUDGE_SETTINGS = {
    "quality": {"passes_at": "GOOD", "sees": ["input", "policy"], "label": "style", "pin": "v2"},
    "faithfulness": {"documents": {"refunds": "It is 30 days."}, "structured": False},
    "tone": {
        "criterion": "Is the answer polite?",
        "labels": {"RUDE": "it blames or mocks", "FLAT": "it is neutral", "WARM": "it acknowledges the problem"},
        "passes": ["FLAT", "WARM"],
        "examples": [{"output": "Read the manual.", "label": "RUDE"}],
    },
}

# The source of the next three functions is hashed, so editing or renaming them changes the pinned values.
MAX_WORDS = 40


def is_brief(case, result):
    return len(result["output"].split()) <= MAX_WORDS


def embed_lengths(texts):
    return [[1.0, len(text)] for text in texts]


def reply_yes(case):
    return json.dumps({"rationale": "Fixed.", "label": "YES"})


def compute_scorer_signatures(model_directory):
    default_names = sorted(set(et.scorers.names()) - {*MODEL_SCORERS, *SCORERS_WITH_REQUIRED_SETTINGS})
    scorers = {name: et.scorers.get(name) for name in default_names + SCORERS_WITH_SETTINGS}
    # A local model is identified by the hash of its files, so nothing is downloaded or loaded.
    model = str(model_directory)
    scorers |= {
        "bertscore with a local model": et.scorers.get("bertscore", model=model, layer=2, measure="recall"),
        "embedding with a local model": et.scorers.get("embedding", model=model),
        "embedding with a function": et.scorers.get("embedding", model=embed_lengths, revision="v1"),
        "entailment with a local model": et.scorers.get("entailment", model=model, question=False),
        "semantic_match with local models": et.scorers.get("semantic_match", model=model, embedding_model=model),
        "function": et.scorers.function(is_brief),
        "function with settings": et.scorers.function(is_brief, pin="2", threshold=0.5, where={"capability": ["a"]}),
    }
    # The versions of Python and of the language identifier belong to the environment, so only their keys are pinned.
    return {name: ENVIRONMENT_VERSION_PATTERN.sub(r"|\1:*", scorer.signature) for name, scorer in scorers.items()}


def compute_judge_versions():
    # No request is sent. base_url is explicit so that OPENAI_BASE_URL and ANTHROPIC_BASE_URL have no effect.
    openai = et.systems.OpenAI("judge-model", base_url="http://localhost/v1")
    anthropic = et.systems.Anthropic("judge-model", base_url="http://localhost")
    judges = {name: et.judges.get(name, system=openai) for name in et.judges.names()}
    for name, settings in JUDGE_SETTINGS.items():
        judges[f"{name} with settings"] = et.judges.get(name, system=openai, **settings)
    members = [et.judges.get("faithfulness", system=system) for system in (openai, anthropic, reply_yes)]
    judges |= {
        "faithfulness with Anthropic": members[1],
        "faithfulness with a function": members[2],
        "faithfulness with the default NLI model": et.judges.get("faithfulness"),
        "citation_support with the default NLI model": et.judges.get("citation_support"),
        "panel": et.judges.Panel(members),
        "cascade": et.judges.Cascade(members[0], members[1], audit=0.1),
    }
    return {name: judge.version for name, judge in judges.items()}


@pytest.fixture(scope="module")
def current_values(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    (model_directory / "config.json").write_bytes(b"{}")
    return {"scorers": compute_scorer_signatures(model_directory), "judges": compute_judge_versions()}


@pytest.mark.parametrize("section", ["scorers", "judges"])
def test_signatures_equal_pinned_values(section, current_values):
    if os.environ.get("EVALTOOLS_PIN"):
        PINS_PATH.write_text(json.dumps(current_values, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    assert current_values[section] == json.loads(PINS_PATH.read_text(encoding="utf-8"))[section]
