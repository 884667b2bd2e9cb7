from concurrent.futures import ThreadPoolExecutor

import pytest

import evaltools as et
from evaltools.judges import AnnotationStore


def test_latest_record_is_current_and_history_is_preserved(tmp_path):
    store = AnnotationStore(tmp_path / "new" / "marks.jsonl")
    for key, value in [("a", "x"), ("b", "y\u2028z"), ("a", "w"), ("c", "v"), ("c", None)]:
        store.add_annotation("flip", key, value)
    store.add_annotation("vote", "a", "A")
    assert {key: record["value"] for key, record in store.read_latest("flip").items()} == {"a": "w", "b": "y\u2028z"}
    assert len(store.read_history("flip")) == 5


def test_truncation_loses_only_last_record(tmp_path):
    store = AnnotationStore(tmp_path / "marks.jsonl")
    store.add_annotation("t", "a", "é")
    start = store.file_path.stat().st_size
    store.add_annotation("t", "b", "é")
    data = store.file_path.read_bytes()
    for size in range(start, len(data) - 1, 7):
        store.file_path.write_bytes(data[:size])
        store.add_annotation("t", "c", 1)
        assert list(store.read_latest("t")) == ["a", "c"]


def test_concurrent_writers_lose_no_record(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: AnnotationStore(tmp_path / "m.jsonl").add_annotation("t", str(n), n), range(12)))
    assert len(AnnotationStore(tmp_path / "m.jsonl").read_latest("t")) == 12


@pytest.mark.parametrize(
    "text", ["id,label", '{"id": 1}\n', '{"format": 9, "task": 1, "key": 1, "value": 1, "time": 1}']
)
def test_file_in_other_format_is_not_modified(tmp_path, text):
    (tmp_path / "f").write_text(text)
    with pytest.raises(et.InputError, match="line 1"):
        AnnotationStore(tmp_path / "f").add_annotation("t", "a", 1)
    assert (tmp_path / "f").read_text() == text
