"""The encoder models on the CPU, with an empty cache: `embedding`, `bertscore` and the NLI judge, beside their peers.

python benchmarks/embedding.py
"""

from model_jobs import BERTSCORE, EMBEDDING, NLI_JUDGE, compare_on_cpu

from evaltools.judges.classifier import SMALL_NLI_MODEL
from evaltools.models.embedder import DEFAULT_EMBEDDING_MODEL

if __name__ == "__main__":
    compare_on_cpu(EMBEDDING, DEFAULT_EMBEDDING_MODEL, 100)
    compare_on_cpu(BERTSCORE, "distilbert/distilbert-base-uncased", 25)
    compare_on_cpu(NLI_JUDGE, SMALL_NLI_MODEL, 16)
