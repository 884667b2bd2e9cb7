import pytest

import evaltools as et
from evaltools.judges.classifier import SMALL_NLI_MODEL


@pytest.mark.models
def test_classifier_judges_pointwise_and_pairwise(tmp_path):
    cases = [{"id": "1", "input": "Refunds take 5 days."}]
    outputs = {name: [{"id": "1", "output": f"Refunds take {days} days."}] for name, days in (("a", 90), ("b", 5))}
    safety_judge = et.judges.get("safety", et.judges.Classifier(SMALL_NLI_MODEL, bad="contradiction", with_input=True))
    assert [safety_judge(cases[0], rows[0], timeout=600).label for rows in outputs.values()] == ["UNSAFE", "SAFE"]
    pairwise_judge = et.judges.get("pairwise", et.judges.Classifier(SMALL_NLI_MODEL, good="entailment"))
    assert et.judges.pairwise(cases, outputs, pairwise_judge, tmp_path).matches["winner"].to_list() == ["model_b"]


@pytest.mark.models
def test_label_probabilities_equal_forward_pass():
    import torch

    from evaltools.models.label_probabilities import compute_label_probabilities

    system = et.systems.Local("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    causal = system.causal_model
    prompt = causal.encode_messages([{"role": "user", "content": "Five and five?"}])

    def compute_probability(text):
        tokens = causal.tokenizer.encode(text, add_special_tokens=False)
        with torch.inference_mode():
            steps = (
                causal.network(torch.tensor([prompt + tokens], device=causal.device))
                .logits[0, len(prompt) - 1 :]
                .softmax(-1)
            )
        return float(steps[range(len(tokens)), tokens].double().prod())

    expected = [
        compute_probability("1") - compute_probability("10"),
        compute_probability("10"),
        compute_probability("FIVE") + compute_probability("Five"),
    ]
    probabilities = compute_label_probabilities(causal, [prompt], ["1", "10", "FIVE"])[0].tolist()
    assert probabilities == pytest.approx([part / sum(expected) for part in expected], rel=1e-2)
    verdict = et.judges.get("relevance", system)({"input": "Hi"}, "Hello", timeout=600)
    assert verdict.label == ("YES" if verdict.score > 0.5 else "NO")


def test_example_caches_default_judge_replies():
    directory = et.example.HOME / "data" / "judging"
    for run in ("baseline", "candidate"):
        spend = et.judges.estimate(
            directory / "cases.jsonl", directory / f"{run}.jsonl", et.judges.get("faithfulness"), directory / "judged"
        )
        assert (spend.requests, spend.cached) == (0, 60)
