import subprocess
import sys

import pytest

import evaltools as et
from evaltools.cache import SqliteCache

CACHE = SqliteCache("test.sqlite", "entries", key_columns=("prefix", "name"), value_columns=("text", "size"))


@pytest.fixture(autouse=True)
def empty_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path))


def test_first_written_value_is_kept():
    CACHE.write_values({("a", "x"): ("first", 1)})
    CACHE.write_values({("a", "x"): ("second", 2), ("b", "x"): ("third", 3)})
    assert CACHE.read_values([("a", "x"), ("b", "x"), ("a", "y")]) == {
        ("a", "x"): ("first", 1),
        ("b", "x"): ("third", 3),
    }


def test_corrupt_file_raises_with_hint(tmp_path):
    (tmp_path / "test.sqlite").write_text("not a database" * 100)
    with pytest.raises(et.InputError, match=r"test\.sqlite.*delete it"):
        CACHE.read_values([("a", "x")])


def test_import_loads_neither_numpy_nor_tqdm():
    program = "import sys, evaltools.cache; print(sorted({'numpy', 'tqdm'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
