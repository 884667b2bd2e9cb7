from collections import defaultdict

import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et

DOCUMENTS = st.sampled_from("abcdefghijkl")


def get_trec_measure_names(k):
    return {
        f"recall@{k}": f"recall_{k}",
        f"precision@{k}": f"P_{k}",
        f"hit_rate@{k}": f"success_{k}",
        f"ndcg@{k}": f"ndcg_cut_{k}",
        f"map@{k}": f"map_cut_{k}",
        "mrr": "recip_rank",
        "map": "map",
    }


def assert_equal_to_pytrec_eval(relevant, ranked, k):
    rows = [
        {"id": query_id, "expected_sources": list(relevant[query_id]), "retrieved": ranked[query_id]}
        for query_id in relevant
    ]
    result = et.score(rows, scorers=list(get_trec_measure_names(k)))
    qrels = {query_id: dict.fromkeys(ids, 1) for query_id, ids in relevant.items()}
    run = {query_id: {name: -float(rank) for rank, name in enumerate(ids)} for query_id, ids in ranked.items()}
    oracle = pytrec_eval.RelevanceEvaluator(qrels, set(get_trec_measure_names(k).values())).evaluate(run)
    assert result.scores.height == len(rows) * len(get_trec_measure_names(k))
    for query_id, scorer, value in result.scores.select("id", "scorer", "value").rows():
        assert value == pytest.approx(oracle[query_id][get_trec_measure_names(k)[scorer]], abs=1e-9), (query_id, scorer)
    return result


@given(
    st.lists(st.tuples(st.sets(DOCUMENTS, min_size=1), st.lists(DOCUMENTS, min_size=1, unique=True)), min_size=1),
    st.integers(1, 15),
)
def test_equal_to_pytrec_eval(queries, k):
    relevant, ranked = ({str(query_id): pair[side] for query_id, pair in enumerate(queries)} for side in (0, 1))
    assert_equal_to_pytrec_eval(relevant, ranked, k)


def test_equal_to_published_trec_eval_metrics(public_data):
    def read_fields(name):
        return [line.split() for line in (public_data / "trec_eval" / name).read_text().splitlines()]

    relevant, ranked = defaultdict(set), defaultdict(list)
    for query, _, name, grade in read_fields("qrels.test"):
        if int(grade) > 0:
            relevant[query].add(name)
    for query, _, name, *_ in sorted(read_fields("results.test"), key=lambda x: (float(x[4]), x[2]), reverse=True):
        ranked[query].append(name)
    means = assert_equal_to_pytrec_eval(relevant, ranked, 10).report["scorers"]
    published = {name: value for name, _, value in read_fields("out.test.a")}
    for scorer_name, trec_name in get_trec_measure_names(10).items():
        assert f"{means[scorer_name]['mean']:.4f}" == published[trec_name]


def test_null_retrieved_scores_0_and_missing_column_is_not_applicable():
    rows = [{"expected_sources": ["a"], "output": "", "retrieved": ids} for ids in (["a"], None)]
    assert et.score(rows, scorers=["mrr"]).scores["value"].to_list() == [1, 0]
    assert et.scorers.get("mrr")({"expected_sources": ["a"]}, {"retrieved": None}).value == 0
    assert et.scorers.get("mrr")({"expected_sources": ["a"]}, {"output": "x"}) is None


def test_name_includes_k():
    assert [et.scorers.get(name).name for name in ("recall", "ndcg@10", "mrr")] == ["recall@5", "ndcg@10", "mrr"]
    with pytest.raises(et.InputError, match="k must be greater than 0, got 0"):
        et.scorers.get("recall@0")


def test_threshold_reason_lists_retrieved_ids():
    score = et.scorers.get("recall", threshold=1)({"expected_sources": ["a", "b"]}, {"retrieved": ["a", "x"]})
    assert score.reason.endswith('expected "a, b", retrieved "a, x"')
