import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evaltools as et
from tests import tiny_models
from tests.tiny_models import embed_bag_of_words

OUTPUTS = ["a refund is not available", "The cat sat on the mat.", "good", "team plan within 30 days"]
REFERENCES = ["a refund is available within 30 days", "a dog sat", "good", "bad"]
ROWS = [{"reference": reference, "output": output} for reference, output in zip(REFERENCES, OUTPUTS, strict=True)]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return tiny_models.save_tiny_model(tmp_path_factory.mktemp("encoder"))


def get_values(name, rows=ROWS, **params):
    return et.score(rows, scorers=[et.scorers.get(name, **params)]).scores["value"].to_numpy()


@pytest.mark.parametrize(
    "model", [None, pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.models)]
)
def test_cosines_equal_sentence_transformers(model_directory, model):
    oracle = pytest.importorskip("sentence_transformers").SentenceTransformer(model or model_directory)
    expected = oracle.similarity_pairwise(oracle.encode(OUTPUTS), oracle.encode(REFERENCES)).numpy()
    assert np.abs(get_values("embedding", model=model or model_directory) - expected).max() < 1e-5


@pytest.mark.parametrize("model", [None, pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.models)])
def test_bertscore_equals_bert_score(model_directory, model):
    references = [[reference, "the plan is good"] for reference in REFERENCES]
    rows = [row | {"reference": reference_pair} for row, reference_pair in zip(ROWS, references, strict=True)]
    oracle = pytest.importorskip("bert_score").score
    expected = oracle(OUTPUTS, references, model_type=model or model_directory, num_layers=5 if model else 1)
    params = {} if model else {"model": model_directory, "layer": 1}
    for measure, expected_values in zip(("precision", "recall", "f"), expected, strict=True):
        assert np.abs(get_values("bertscore", rows, measure=measure, **params) - expected_values.numpy()).max() < 1e-5


@pytest.mark.parametrize(("name", "params"), [("embedding", {}), ("bertscore", {"layer": 2})])
def test_text_beyond_window_affects_score(model_directory, name, params):
    start = "the cat sat on the mat. " * 8
    rows = [{"reference": start + "good " * 30, "output": start + end * 30} for end in ("good ", "bad ")]
    identical_value, different_value = get_values(name, rows, model=model_directory, **params)
    assert identical_value == pytest.approx(1, abs=1e-5)
    assert different_value < 0.999


@pytest.mark.parametrize("text_options", [{}, {"max_length": 6}])
def test_model_preprocessing_and_prompt_are_applied(model_directory, tmp_path, text_options):
    oracle = pytest.importorskip("sentence_transformers").SentenceTransformer(
        model_directory, prompts={"query": "the team "}, default_prompt_name="query"
    )
    oracle[0].processing_kwargs, oracle[1].include_prompt = {"text": text_options}, bool(text_options)
    oracle.save(str(tmp_path), create_model_card=False)
    expected = oracle.similarity_pairwise(oracle.encode(OUTPUTS), oracle.encode(REFERENCES)).cpu().numpy()
    assert np.abs(get_values("embedding", model=tmp_path) - expected).max() < 1e-5


def test_cached_rescore_does_not_import_torch(model_directory, tmp_path):
    scored = et.score(ROWS, scorers=[et.scorers.get("embedding", model=Path(model_directory))])
    scored.save(tmp_path / "run")
    assert model_directory not in json.dumps(scored.report)
    code = "import sys, evaltools as et; print(et.score(sys.argv[1]).scores['value'].to_list(), 'torch' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", code, tmp_path / "run"], capture_output=True, text=True, check=True)
    assert process.stdout.strip() == f"{scored.scores['value'].to_list()} False"


def test_new_weights_change_signature_and_miss_cache(tmp_path):
    scorer = et.scorers.get("embedding", model=tiny_models.save_tiny_model(tmp_path / "model"))
    before = et.score(ROWS, scorers=[scorer])
    before.save(tmp_path / "run")
    tiny_models.save_tiny_model(tmp_path / "model", seed=1)
    after = et.score(ROWS, scorers=[scorer])
    assert before.scorer_version != after.scorer_version
    assert before.scores["value"][0] != after.scores["value"][0]
    with pytest.raises(et.InputError, match="no longer those of revision"):
        et.score(tmp_path / "run")


@pytest.mark.parametrize("name", ["embedding", "entailment", "bertscore"])
def test_remote_code_is_never_run(model_directory, tmp_path, name):
    model = shutil.copytree(model_directory, tmp_path / "model")
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (model / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Model"}]))
    classes = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForSequenceClassification"], "own.Model")
    (model / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": classes, "id2label": {0: "entails"}})
    )
    with pytest.raises(et.InputError, match="cannot load the model"):
        get_values(name, model=model, **({"layer": 1} if name == "bertscore" else {}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["embedding", "entailment", "semantic_match"])
def test_unknown_model_raises(model_directory, name):
    with pytest.raises(et.InputError, match='cannot load the model "/no/such/directory"'):
        get_values(name, model="/no/such/directory")


def test_corrupt_weights_raise(model_directory, tmp_path):
    model = shutil.copytree(model_directory, tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(et.InputError, match="cannot load the model"):
        get_values("embedding", model=model)


@pytest.mark.parametrize("name", ["embedding", "bertscore", "entailment", "semantic_match"])
def test_missing_extra_error_has_install_command(monkeypatch, name):
    monkeypatch.setattr("evaltools.models.find_spec", lambda name: None)
    with pytest.raises(et.InputError, match=r'pip install "evaltools\[models\]"'):
        get_values(name)


def test_function_embeds_each_text_once_and_is_not_rebuilt(tmp_path):
    embedded_texts = []

    def embed(texts):
        embedded_texts.extend(texts)
        return embed_bag_of_words(texts)

    rows = [{"reference": ["x", "a b"], "output": output} for output in ("a c", "x", "")] * 400
    scored = et.score(rows, scorers=[et.scorers.get("embedding", model=embed)])
    assert sorted(embedded_texts) == ["a b", "a c", "x"]
    assert scored.scores["value"][:3].to_list() == pytest.approx([0.5, 1, 0])
    assert scored.specs[0].similarity
    scored.save(tmp_path)
    assert not et.score(tmp_path).specs[0].rederived


def test_function_cache_key_has_hash_and_revision(monkeypatch):
    def embed_remotely(texts):
        if os.environ.get("EMBEDDER_DOWN"):
            raise ConnectionError("down")
        return embed_bag_of_words(texts)

    expected = get_values("embedding", model=embed_remotely, revision="v1")
    monkeypatch.setenv("EMBEDDER_DOWN", "1")
    assert get_values("embedding", model=embed_remotely, revision="v1").tolist() == expected.tolist()
    for revision in (None, "v2"):
        assert np.isnan(get_values("embedding", model=embed_remotely, revision=revision)).all()
    assert get_values("embedding", model=lambda texts: [[1.0]] * len(texts), revision="v1").tolist() == [1] * 4


def test_unqualified_name_resolves_to_sentence_transformers(monkeypatch):
    monkeypatch.setattr("evaltools.models.loading._resolve_commit", lambda model, revision: "abc")
    for name, field in (("embedding", "model"), ("semantic_match", "embedding_model")):
        assert et.scorers.get(name, **{field: "all-MiniLM-L6-v2"}).signature == et.scorers.get(name).signature


@pytest.mark.parametrize("embed", [lambda t: [[1.0]], lambda t: [1.0] * len(t), lambda t: [[np.nan]] * len(t), str])
def test_invalid_function_result_raises(embed):
    with pytest.raises(et.InputError, match="one vector of finite numbers for each text"):
        get_values("embedding", model=embed)


def test_bertscore_requires_valid_layer(model_directory):
    with pytest.raises(et.InputError, match="set layer"):
        et.scorers.get("bertscore", model=model_directory)
    with pytest.raises(et.InputError, match="layer is 3, but"):
        get_values("bertscore", model=model_directory, layer=3)
