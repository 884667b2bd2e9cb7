import numpy as np
import polars as pl
import pytest

import evaltools as et
from evaltools.analysis.clustering import compute_silhouette_score
from evaltools.models.embedder import normalize_vectors
from tests.tiny_models import embed_bag_of_words

TOPICS = {"refund invoice money": 20, "password login reset": 12, "<b>folder</b> sync conflict": 8}


def score_topics(failure_counts=TOPICS):
    rows = [
        {
            "input": f"how do I {words} n{topic}x{i}",
            "must_contain": "yes",
            "output": "yes" if i >= failure_count else words,
        }
        for topic, (words, failure_count) in enumerate(failure_counts.items())
        for i in range(30)
    ]
    return et.score(rows)


@pytest.mark.parametrize("on", ["input", "output", "reason"])
def test_planted_themes_are_recovered_with_keywords(on):
    result = et.themes(score_topics(), embed_bag_of_words, on=on)
    assert result.table["size"].to_list() == [20, 12, 8]
    assert result.table["theme"][:2].to_list() == ["invoice, money, refund", "login, password, reset"]
    assert "refund" in result.table["typical"][0]
    assert set(result.table["typical_id"]) <= set(result.source.failures["id"])


def test_themes_assign_every_case_without_modifying_the_run(tmp_path):
    scored = score_topics()
    result = et.themes(scored, embed_bag_of_words)
    assert sorted(result.scored.slices("theme").select("n", "passed").rows()) == [(30, 10), (30, 18), (30, 22)]
    assert scored.cases.join(result.column, on="id")["theme"].null_count() == 0
    assert "theme" not in scored.cases.columns
    assert "<b>folder" not in result._repr_html_()
    assert "<svg" in result._repr_html_()
    with pytest.raises(et.InputError):
        result.scored.save(tmp_path)


def test_themes_handle_few_failures_blank_texts_and_explicit_k():
    assert "No case failed" in repr(et.themes(score_topics({"a": 0}), embed_bag_of_words))
    assert et.themes(score_topics({"a b": 1}), embed_bag_of_words).table["size"].to_list() == [1]
    blank = et.themes(score_topics({"": 9, "same": 9}), embed_bag_of_words, on="output")
    assert dict(blank.table.select("theme", "size").rows()) == {"(no text)": 9, "same": 9}
    assert "18 failing cases" in repr(blank)
    assert et.themes(score_topics(), embed_bag_of_words, k=2).table.height == 2
    with pytest.raises(et.InputError, match='did you mean "input"'):
        et.themes(score_topics(), embed_bag_of_words, on="inptu")


def test_silhouette_matches_scikit_learn():
    silhouette_score = pytest.importorskip("sklearn.metrics").silhouette_score
    vectors, groups = normalize_vectors(np.random.default_rng(0).normal(size=(40, 5))), np.array([9] + [1, 2, 5] * 13)
    assert compute_silhouette_score(vectors, groups) == pytest.approx(
        silhouette_score(vectors, groups, metric="cosine"), abs=1e-5
    )


def test_near_duplicates_and_outliers(monkeypatch):
    monkeypatch.setattr("evaltools.analysis.neighbors._MAX_COSINES_PER_BLOCK", 20)
    chat = [{"role": "system", "content": "be kind"}, {"role": "user", "content": "a b c d e"}]
    inputs = ["a b c d e", "a b c x y", "a b c z w", chat, "a b c x y q", "stray", "stray", None]
    cases = [{"input": text, "reference": "other" if index == 4 else "r"} for index, text in enumerate(inputs)]
    result = et.near_duplicates(cases, embed_bag_of_words)
    assert sorted(result.select("id", "like", "same_reference").rows()) == [
        ("4", "1", True),
        ("5", "2", False),
        ("7", "6", True),
    ]
    assert result.filter(pl.col("id") == "5")["cosine"].item() == pytest.approx(5 / 30**0.5)
    assert et.outliers(cases, embed_bag_of_words, n=2)["id"].to_list() == ["6", "7"]


def test_neighbors_accept_a_run_and_reject_invalid_n(tmp_path):
    rows = [{"input": text, "output": "a", "must_contain": "a"} for text in ("a b", "b a", "c", "d", "e")]
    et.score(rows).save(tmp_path)
    for source in (tmp_path, et.open_run(tmp_path)):
        assert et.near_duplicates(source, embed_bag_of_words).select("id", "like").rows() == [("2", "1")]
    with pytest.raises(et.InputError, match="n must be greater than 0, got -1"):
        et.outliers(rows, embed_bag_of_words, n=-1)
