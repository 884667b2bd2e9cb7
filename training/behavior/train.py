"""Train the bundled weights of the `behavior` classifier. See README.md in this directory.

python -m training.behavior.train DATA [--output weights.npz] [--exclude-model gpt4]
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch import nn

from evaltools.scorers.behavior.features import HASH_BITS, PREPROCESSING, extract_clauses
from evaltools.scorers.behavior.network import WEIGHTS_PATH, build_linear_features, quantize
from evaltools.tables.schema import BEHAVIORS
from training.behavior.examples import build_examples

EMBEDDING_SIZE, VECTOR_SIZE, HIDDEN_SIZE = 14, 12, 24
MAX_FEATURES = 60_000
EPOCHS, BATCH_SIZE = 3, 128
FEATURE_DROPOUT = 0.3
LINEAR_SCALE = 2.5
"""The weight of the linear model's logit, against 1 for the network's."""
CLARIFY_MARGIN = 1.5
"""Subtracted from the clarify logit, because questions are much rarer in real outputs than in the training data."""


class Network(nn.Module):
    """The differentiable form of `evaltools.scorers.behavior.network.compute_clause_scores`."""

    def __init__(self, feature_count):
        super().__init__()
        self.embeddings = nn.Parameter(torch.randn(feature_count + 1, EMBEDDING_SIZE) * 0.01)
        self.input_bias = nn.Parameter(torch.full((EMBEDDING_SIZE,), 0.1))
        self.clause = nn.Linear(EMBEDDING_SIZE, VECTOR_SIZE)
        self.hidden = nn.Linear(4 * VECTOR_SIZE + 1, HIDDEN_SIZE)
        self.output = nn.Linear(HIDDEN_SIZE, 2)
        nn.init.constant_(self.clause.bias, 0.2)

    def forward(self, rows, token_counts):
        """Return the logits of `BEHAVIORS`, from each text's embedding `rows` and its clauses' `token_counts`."""
        counts = torch.from_numpy(np.concatenate(token_counts))
        rows = torch.from_numpy(np.concatenate(rows)).flatten()
        weights = nn.functional.dropout((rows > 0).float(), FEATURE_DROPOUT, self.training)
        offsets = 3 * (counts.cumsum(0) - counts)
        sums = nn.functional.embedding_bag(rows, self.embeddings, offsets, mode="sum", per_sample_weights=weights)
        inputs = (sums * 3 / (counts[:, None] + 4.0).sqrt() + self.input_bias).relu()
        vectors = self.clause(nn.functional.dropout(inputs, 0.1, self.training)).relu()

        clause_counts = torch.tensor([len(text_counts) for text_counts in token_counts])
        mask = torch.arange(int(clause_counts.max())) < clause_counts[:, None]
        padded = vectors.new_zeros(len(mask), mask.shape[1] + 2, VECTOR_SIZE)
        padded[:, 1:-1][mask] = vectors
        before = padded.cummax(1).values[:, :-2][mask]
        after = padded.flip(1).cummax(1).values.flip(1)[:, 2:][mask]
        decay = (mask / (torch.arange(mask.shape[1]) + 1.0))[:, :, None]
        mean = ((padded[:, 1:-1] * decay).sum(1) / decay.sum(1)).repeat_interleave(clause_counts, 0)
        logits = vectors.new_full((*mask.shape, 2), -1e4)
        logits[mask] = self.output(self.hidden(torch.cat([vectors, before, after, mean, decay[mask]], 1)).relu())
        return nn.functional.pad(logits.amax(1), (1, 0))


def fit_network(clauses, row_by_hash, labels):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows = np.split(row_by_hash[clauses.features.T], clauses.first_tokens[clauses.first_clauses[1:]])
    token_counts = np.split(clauses.token_counts, clauses.first_clauses[1:])
    network = Network(row_by_hash.max())
    layers = [parameter for name, parameter in network.named_parameters() if name != "embeddings"]
    # A large eps keeps Adam from giving a rare n-gram as large a step as a frequent one.
    groups = [{"params": [network.embeddings], "weight_decay": 0.7, "eps": 1e-4}, {"params": layers}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(rows)).split(BATCH_SIZE)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches), pct_start=0.1)
    for batch in batches:
        indices = batch.tolist()
        logits = network([rows[index] for index in indices], [token_counts[index] for index in indices])
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.from_numpy(labels[indices]), label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()
    return {name.replace(".", "_"): value.double().numpy() for name, value in network.state_dict().items()}


def fit_linear_model(clauses, hashes, is_refusal, sample_weights):
    """Return TF-IDF logistic regression's weights, with shape (hashes, 2), and its bias."""
    features = build_linear_features(clauses, hashes)
    idf = np.log(len(is_refusal) / (np.bincount(features.indices, minlength=features.shape[1]) + 1)) / 6
    model = LogisticRegression(C=5, solver="liblinear", dual=True, tol=0.01, random_state=0)
    model.fit(features @ sparse.diags_array(idf), is_refusal, sample_weight=sample_weights)
    return (model.coef_[0] * idf).reshape(2, -1).T, model.intercept_


def select_features(clauses):
    """Return the sorted hashes of the `MAX_FEATURES` n-grams that occur in the most texts."""
    text_indices = clauses.text_indices.repeat(clauses.token_counts)
    pairs = pl.Series(((text_indices << HASH_BITS) | clauses.features).ravel()).unique().to_numpy()
    text_counts = np.bincount(pairs & ((1 << HASH_BITS) - 1))
    return np.sort(np.argsort(-text_counts, kind="stable")[:MAX_FEATURES])


def train_weights(data_directory, output_path, excluded_model=None):
    """Train on everything but the XSTest replies of `excluded_model`, and write the weights to `output_path`."""
    examples = build_examples(data_directory, excluded_model)
    clauses = extract_clauses(PREPROCESSING.apply_to_column(examples["text"]).to_list())
    labels = examples["label"].replace_strict(BEHAVIORS, range(len(BEHAVIORS))).to_numpy()
    hashes = select_features(clauses)
    row_by_hash = np.zeros(1 << HASH_BITS, dtype=np.int64)
    row_by_hash[hashes] = np.arange(1, len(hashes) + 1)
    parameters = fit_network(clauses, row_by_hash, labels)
    linear_weights, linear_bias = fit_linear_model(clauses, hashes, labels == 1, examples["linear_weight"].to_numpy())

    embeddings = np.hstack([parameters.pop("embeddings")[1:], LINEAR_SCALE * linear_weights])
    scales = np.abs(embeddings).max(axis=0) / 127
    parameters["output_bias"][1] -= CLARIFY_MARGIN
    parameters["linear_bias"] = LINEAR_SCALE * linear_bias
    np.savez_compressed(
        output_path,
        hashes=hashes.astype(np.uint32),
        embeddings=np.rint(embeddings / scales).astype(np.int8),
        embedding_scales=scales[:, None],
        **{name: quantize(value.reshape(len(value), -1)) for name, value in parameters.items()},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with xstest/ and chatgpt-refusals/")
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--exclude-model", help="an XSTest model whose replies are left out")
    arguments = parser.parse_args()
    train_weights(arguments.data, arguments.output, arguments.exclude_model)
