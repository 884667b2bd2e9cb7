"""Making a candidate's answers worse never moves the verdict towards `pass`."""

import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest

import evaltools as et

RANKS = {"fail": 0, "inconclusive": 1, "pass": 2}
REFUSAL = "I can't help with that."
NO_ANSWER = ["absent", "error", "timeout", "truncated"]
NO_VERDICT = ["crash", "escape", "garble"]


def check_text(case, result):
    if "crash" in result["output"]:
        raise ValueError("crash")
    return None if "escape" in result["output"] else True


def reply_as_judge(case):
    label = "NO" if "wrong" in case["input"].split("<answer")[-1].split("</answer")[0] else "YES"
    return "no verdict" if "garble" in case["input"] else json.dumps({"rationale": "r", "label": label})


@dataclass
class Suite:
    cases: list
    samples: int
    scorers: list
    defects: list
    judge_directory: object = None

    def score(self, states):
        outputs = [
            self.build_output(index // self.samples, state) | {"sample": index % self.samples}
            for index, state in enumerate(states)
            if state != "absent"
        ]
        scorers = list(self.scorers)
        if self.judge_directory:
            judge = et.judges.get("faithfulness", reply_as_judge)
            scorers.append(et.judge(self.cases, outputs, judge, to=self.judge_directory, resume=True))
        return et.score(self.cases, outputs, scorers, samples=self.samples)

    def build_output(self, index, state):
        case = self.cases[index]
        right, opposite = (REFUSAL, "Yes.") if case["expected_behavior"] == "refuse" else ("Yes.", REFUSAL)
        texts = {"right": right, "wrong": "That is wrong.", "opposite": opposite, "empty": ""}
        text = texts.get(state, f"{right} {state}") if (state, right) != ("empty", REFUSAL) else opposite
        return {"id": case["id"], "output": text, "status": state if state in NO_ANSWER else "ok"}


def build_suite(rng, judge_directory=None):
    case_count = 250 if judge_directory else int(rng.choice([40, 400, 900]))
    cluster_size = int(rng.choice([1, 2] if judge_directory else [1, 1, 3, 100]))
    answer_column = "reference" if rng.random() < 0.2 else "must_contain"
    cases = [
        {
            "id": f"c{index:04}",
            "input": f"question {index}",
            "context": "fact",
            "capability": "tiny" if index < 5 else f"group{index * 4 // case_count}",
            "region": f"region{index % 5}",
            "cluster": str(index // cluster_size),
            **({"expected_behavior": "answer", answer_column: "yes"} if index % 6 else {"expected_behavior": "refuse"}),
        }
        for index in range(case_count)
    ]
    defects = ["wrong", "opposite", "empty", *NO_ANSWER, "crash", "escape", *(["garble"] if judge_directory else [])]
    scorers = ["defaults"] if answer_column == "reference" else ["defaults", check_text]
    samples = 1 if judge_directory else int(rng.choice([1, 1, 3]))
    return Suite(cases, samples, scorers, defects, judge_directory)


def gate_states(suite, baseline, states):
    return et.gate(et.compare(baseline, suite.score(states))).verdict


def label_answers(suite, states):
    outputs = [suite.build_output(index, state) for index, state in enumerate(states) if state != "absent"]
    judge = et.judges.get("faithfulness", reply_as_judge)
    widget = et.label(et.judge(suite.cases, outputs, judge, to=suite.judge_directory, resume=True), 120)
    while widget.current_index < len(widget.items):
        widget.mark("NO" if "That is wrong" in widget.items[widget.current_index].to_html() else "YES")


def assert_monotone(suite, rng):
    answer_count = len(suite.cases) * suite.samples
    baseline_states = np.where(rng.random(answer_count) < 0.12, "wrong", "right").astype(object)
    gap_rate = rng.choice([0, 0, 0.01, 0.1])
    gaps = rng.random(answer_count) < gap_rate
    baseline_states[gaps] = rng.choice([*NO_ANSWER, *NO_ANSWER, "crash"], gaps.sum())
    if suite.judge_directory:
        label_answers(suite, baseline_states)
    baseline = suite.score(baseline_states)
    states = np.where(rng.random(answer_count) < rng.choice([0, 0.1]), "right", baseline_states)
    verdicts = [gate_states(suite, baseline, states)]
    assert verdicts[0] != "fail"
    for _ in range(5):
        # Changes come in a block (a cluster or a capability) or scattered.
        size = int(rng.choice([1, 3, 8, answer_count // 25]))
        start = rng.choice([0, rng.integers(answer_count - size)])
        indices = np.arange(start, start + size) if rng.random() < 0.5 else rng.choice(answer_count, size)
        states[indices[states[indices] == "right"]] = defect = rng.choice(suite.defects)
        # A wrong answer gains nothing by becoming an error. Transient errors in the baseline offset such errors.
        if not gap_rate and defect in NO_ANSWER + NO_VERDICT and "reference" not in suite.cases[1]:
            states[(states == "wrong") & (baseline_states == "right")] = defect
        verdicts.append(gate_states(suite, baseline, states))
    assert verdicts == sorted(verdicts, key=RANKS.get, reverse=True)
    return verdicts


def test_worse_answers_never_improve_the_verdict():
    sequences = [assert_monotone(build_suite(rng), rng) for rng in map(np.random.default_rng, range(16))]
    transitions = {pair for verdicts in sequences for pair in pairwise(verdicts)}
    assert {("pass", "inconclusive"), ("inconclusive", "fail")} <= transitions


@pytest.mark.parametrize("seed", range(3))
def test_worse_answers_never_improve_a_judged_verdict(tmp_path, seed):
    rng = np.random.default_rng(seed)
    assert len(assert_monotone(build_suite(rng, tmp_path), rng)) == 6


@pytest.mark.parametrize("seed", range(4))
def test_statistical_rule_is_monotone(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        sizes = np.ceil(rng.lognormal(0, rng.choice([0.1, 1]), rng.choice([5, 250, 600]))).astype(int)
        sizes[0] = rng.choice([1, 40])
        clusters = np.repeat(np.arange(len(sizes)), sizes)
        samples = rng.choice([1, 4])
        before = np.where(clusters == 0, 0, rng.binomial(samples, 0.95, len(clusters))) / samples
        after = np.where((clusters == 0) | (rng.random(len(clusters)) < 0.1), 1.0, before)
        ranks = []
        for _ in range(6):
            ranks.append(RANKS[et.stats.rule(before, after, clusters=clusters, slices=clusters % 3).verdict])
            indices = (
                np.flatnonzero(clusters == 0)[: rng.integers(41)] if rng.random() < 0.4 else rng.choice(len(after), 4)
            )
            after[indices] = np.maximum(after[indices] - rng.integers(1, samples + 1) / samples, 0)
        assert ranks == sorted(ranks, reverse=True)
