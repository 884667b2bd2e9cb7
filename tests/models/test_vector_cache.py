import hashlib
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from evaltools.models.vector_cache import get_or_compute_vectors

WRITER_PROGRAM = """
import os, signal, sys
from evaltools.models import vector_cache
vector_cache._WRITE_BATCH_SIZE = 10
def compute(items):
    if sys.argv[1] in items:
        os.kill(os.getpid(), signal.SIGKILL)
    return [[int(item)] for item in items]
items = [str(n) for n in range(100, 400)]
assert [v[0] for v in vector_cache.get_or_compute_vectors(["job"], items, compute)] == list(range(100, 400))
"""


@pytest.fixture(autouse=True)
def empty_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path))


def list_cache_misses(key_prefix, items):
    misses = []
    vectors = get_or_compute_vectors(
        key_prefix, items, lambda batch: misses.extend(batch) or [np.array([int(item)]) for item in batch]
    )
    assert [vector[0] for vector in vectors] == list(map(int, items))
    return misses


def start_writer(fatal_item):
    return subprocess.Popen([sys.executable, "-c", WRITER_PROGRAM, fatal_item], env=os.environ)


def test_item_is_computed_once_per_key_prefix():
    assert list_cache_misses(["job", "rev1"], ["1", "2", "1"]) == ["1", "2"]
    assert list_cache_misses(["job", "rev1"], ["3", "2"]) == ["3"]
    assert list_cache_misses(["job", "rev2"], ["2"]) == ["2"]


def test_killed_process_keeps_completed_batches():
    assert start_writer("255").wait() == -9
    assert list_cache_misses(["job"], [str(n) for n in range(100, 400)]) == [str(n) for n in range(250, 400)]


def test_concurrent_processes_share_cache():
    assert [process.wait() for process in [start_writer("never"), start_writer("never")]] == [0, 0]
    assert list_cache_misses(["job"], [str(n) for n in range(100, 400)]) == []


def test_released_cache_file_is_reused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "models.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        row = (hashlib.sha256(b'["job"]"7"').digest(), np.array([7], "<f4").tobytes())
        connection.execute("INSERT INTO vectors VALUES (?, ?)", row)
    assert list_cache_misses(["job"], ["7", "8"]) == ["8"]
