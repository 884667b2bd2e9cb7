"""The causal models on the CPU: perplexity, the label-probability judge and `Local`, beside batched transformers.

python benchmarks/local_model.py
"""

from model_jobs import LABEL_JUDGE, PERPLEXITY, compare_on_cpu, make_generation_job

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if __name__ == "__main__":
    compare_on_cpu(PERPLEXITY, "distilbert/distilgpt2", 6)
    compare_on_cpu(LABEL_JUDGE, CHAT_MODEL, 4)
    compare_on_cpu(make_generation_job(16), CHAT_MODEL, 3)
