import itertools
import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaltools as et
from evaltools.sandbox.guest.rows import describe_row_mismatch
from tests.makers import get_outcomes, read_directory_files, write_jsonl

LONG_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e8) SELECT {} FROM n"


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return str(path)


@pytest.fixture
def database(sandbox, tmp_path):
    path = tmp_path / "my shop?.sqlite"
    execute_script(
        path, "CREATE TABLE t (name, size); INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 2), ('d', 3), (NULL, 4)"
    )
    path.chmod(0o600)
    return str(path)


def get_reasons(database, pairs, **settings):
    rows = [
        {"id": f"{i:03}", "database": database, "reference": reference, "output": query}
        for i, (reference, query) in enumerate(pairs)
    ]
    return et.score(rows, scorers=[et.scorers.get("sql", **settings)]).scores["reason"].to_list()


def test_row_comparison_known_answers(database):
    by_size = "SELECT name FROM t ORDER BY size"
    table = [
        ("SELECT name, size FROM t", "SELECT size, name FROM t ORDER BY 1 DESC;", None),
        ("SELECT size FROM t", "SELECT DISTINCT size FROM t", "expected 5 rows (1), (2), (2)…, found 4 rows"),
        ("SELECT name FROM t", "SELECT * FROM t", "expected 1 column, found 2"),
        ("VALUES (1, 2), (3, 4)", "VALUES (1, 2), (4, 3)", "1 of 2 rows differ: expected (3, 4), found (4, 3)"),
        (by_size, f"{by_size} DESC", "the order differs from row 1"),
        (f"{by_size}; -- small first", f"{by_size}, name DESC", None),
        (f"{by_size} LIMIT 4", f"{by_size}, name DESC LIMIT 4", None),
        (f"{by_size}, name", f"{by_size}, name DESC", "the order differs from row 2"),
        (f"{by_size} LIMIT 3 OFFSET 2", "VALUES (NULL), ('d'), ('c')", "the order differs"),
        ("SELECT 1 UNION SELECT 2 ORDER BY 1 DESC", "VALUES (1), (2)", "the order differs"),
        (
            f"SELECT * FROM ({by_size}) WHERE name != 'order by'",
            "SELECT name FROM t WHERE name > '' ORDER BY 1 DESC",
            None,
        ),
        ("SELECT rank() OVER (ORDER BY size) FROM t", "VALUES (5), (4), (2), (2), (1)", None),
        ("VALUES (0.3, 'x'), (0.1 + 0.2, 'a')", "VALUES (0.3, 'a'), (0.1 + 0.2, 'x')", None),
        ("SELECT 2", "SELECT 2.0", None),
        ("SELECT 2", "SELECT '2'", "1 of 1 rows differ"),
        ("SELECT NULL", "SELECT 0", "expected (NULL), found (0)"),
        ("SELECT 1700000000000", "SELECT 1700000000001.0", "rows differ"),
        ("SELECT 100000.01", "SELECT 100000.02", "rows differ"),
        ("SELECT CAST(x'ff' AS TEXT), x'00', 9e999", "SELECT 9e999, x'00', CAST(x'ff' AS TEXT)", None),
        ("VALUES (1), (2)", "Try:\n```sqlite\nSELECT value FROM json_each('[1, 2]')\n```\n```\n1\n2\n```", None),
        ("SELECT 1", "`SELECT 1`", None),
        ("SELECT 1", "```sql SELECT 1```", None),
        ("SELECT 1 WHERE 0", "-- nothing", "invalid query"),
        ("SELECT 1", "SELECT nope FROM t", "invalid query: no such column: nope"),
        ("SELECT 1", "SELECT json('{')", "runtime error: malformed JSON"),
    ]
    for (*pair, expected), actual in zip(table, get_reasons(database, [row[:2] for row in table]), strict=True):
        assert actual is None if expected is None else expected in str(actual), (pair, actual)
    assert get_reasons(database, [("SELECT 1.234", "SELECT 1.23")], tolerance=0.01) == [None]


@given(st.data())
def test_row_comparison_matches_brute_force(data):
    row = st.tuples(*[st.sampled_from([0, 1, None, "a"])] * 3)
    expected = data.draw(st.lists(row, min_size=1, max_size=4))
    actual = [(c, a, b) for a, b, c in data.draw(st.permutations(expected))]
    actual[0] = tuple(data.draw(st.permutations(actual[0])))
    permutations = [[tuple(row[i] for i in order) for row in actual] for order in itertools.permutations(range(3))]
    assert (not describe_row_mismatch(expected, actual, [len(actual)], 0)) == (
        Counter(expected) in map(Counter, permutations)
    )
    assert (not describe_row_mismatch(expected, actual, range(1, len(actual) + 1), 0)) == (expected in permutations)


@pytest.mark.parametrize("trusted", [False, True])
def test_database_is_read_only(database, tmp_path, trusted):
    other = execute_script(tmp_path / "other.sqlite", "CREATE TABLE u (x)")
    before = read_directory_files(tmp_path)
    queries = [
        "DROP TABLE t",
        "DELETE FROM t WHERE 0 RETURNING name",
        "SELECT name FROM t WHERE 0; DROP TABLE t",
        "CREATE TEMP TABLE u (x)",
        "PRAGMA query_only = OFF",
        "BEGIN",
        f"ATTACH '{other}' AS other",
        f"VACUUM INTO '{tmp_path / 'copy'}'",
        f"SELECT load_extension('{other}')",
    ]
    actual = get_reasons(database, [("SELECT name FROM t WHERE 0", query) for query in queries], trusted=trusted)
    assert all(reason.startswith(("runtime error", "invalid query")) for reason in actual), actual
    assert read_directory_files(tmp_path) == before


def test_query_limits_are_enforced(database):
    queries = [LONG_QUERY.format("count(*)"), LONG_QUERY.format("i"), "SELECT randomblob(300000000)", "SELECT 1"]
    assert get_reasons(
        database, [("SELECT 1", query) for query in queries], timeout=0.2, max_rows=50, memory_mb=128
    ) == [
        "timeout: it did not finish in 0.2 s",
        "too much output: it gives more than 50 rows",
        "out of memory: it needed more than 128 MB",
        None,
    ]


def test_invalid_case_is_unscored_and_reported_by_lint(database, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty.sql").touch()
    (tmp_path / "bad.sql").write_text("CREATE TABLE")
    broken = {
        "column": {"reference": "SELECT nope FROM t"},
        "empty": {"database": str(tmp_path / "empty.sql")},
        "large": {"reference": "SELECT randomblob(300000000)"},
        "missing": {"database": str(tmp_path / "absent.sqlite")},
        "no answer": {"reference": "SELECT nope", "output": ""},
        "script": {"database": str(tmp_path / "bad.sql")},
        "second": {"reference": ["SELECT 2", "SELECT nope"]},
        "text": {"database": str(tmp_path / "notes.txt")},
    }
    valid_case = {"id": "sound", "database": database, "reference": ["SELECT 2", "SELECT 1"], "output": "SELECT 1"}
    rows = [valid_case, *(valid_case | {"id": name} | overrides for name, overrides in broken.items())]
    scorers = [et.scorers.get("sql", memory_mb=128)]
    assert get_outcomes(et.score(rows, scorers=scorers)) == {"sound": "pass"} | dict.fromkeys(broken, "unscored")
    assert sorted(et.lint(rows, scorers).findings.filter(level="error")["id"]) == list(broken)
    assert not (tmp_path / "absent.sqlite").exists()


def test_pending_wal_changes_are_reported(database):
    with closing(sqlite3.connect(database)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; DELETE FROM t")
        assert "-wal" in get_reasons(database, [("SELECT count(*) FROM t", "SELECT 0")])[0]
    assert get_reasons(database, [("SELECT count(*) FROM t", "SELECT 0")]) == [None]


def test_database_is_identified_by_content_hash(sandbox, tmp_path, monkeypatch):
    rows = [{"database": "a.db", "reference": "SELECT count(*) FROM t", "output": "SELECT 0"}]
    (inner := tmp_path / "notebooks").mkdir()
    (tmp_path / "eval.toml").touch()
    monkeypatch.chdir(inner)
    for directory in (tmp_path, inner):
        execute_script(directory / "a.db", "CREATE TABLE t (x)")
    first = et.score(rows, scorers=["sql"])
    assert first.report == et.score(rows, scorers=["sql(folder='notebooks')"]).report
    first.save(tmp_path / "run")
    assert et.verify(tmp_path / "run").rederived == ["sql"]
    execute_script(tmp_path / "a.db", "INSERT INTO t VALUES (1)")
    second = et.score(first)
    assert (get_outcomes(first), get_outcomes(second)) == ({"1": "pass"}, {"1": "fail"})
    with pytest.raises(et.InputError, match=r"not comparable|signatures"):
        et.compare(first, second)
    assert et.verify(tmp_path / "run").not_rederived == ["sql"]


@pytest.mark.parametrize("database_hashes", [None, {}, "no hash", "a guess"])
def test_untrusted_run_cannot_read_private_database(sandbox, tmp_path, database_hashes):
    path = execute_script(tmp_path / "private.db", "CREATE TABLE t (x)")
    rows = [{"database": path, "reference": "SELECT x FROM t", "output": "SELECT 1"}]
    version = et.score(rows, scorers=["sql"]).save(tmp_path / "run")
    execute_script(path, "INSERT INTO t VALUES ('swordfish')")
    scoring = json.loads((version / "scoring.json").read_text())
    params = scoring["scorers"][0]["params"]
    params["databases"] = (
        {path: None}
        if database_hashes == "no hash"
        else params["databases"]
        if database_hashes == "a guess"
        else database_hashes
    )
    write_jsonl(version / "scoring.json", [scoring])
    assert "swordfish" not in et.score(tmp_path / "run").scores["reason"][0]
    assert "swordfish" in et.score(tmp_path / "run", scorers=["sql"]).scores["reason"][0]


def test_spider(sandbox, public_data):
    directory = public_data / "spider-de"
    lines = [line.rsplit("\t", 1) for line in (directory / "dev_gold.sql").read_text(encoding="utf-8").splitlines()]
    cases = [
        {"id": str(i), "reference": query, "output": query, "database": f"{name.lower()}/{name.lower()}.sqlite"}
        for i, (query, name) in enumerate(lines)
    ]
    scorers = [et.scorers.get("sql", folder=str(directory / "database"))]
    actual = get_outcomes(et.score(cases, scorers=scorers))
    assert Counter(actual.values()) == {"pass": 978, "unscored": 52}

    def fetch_rows(case, column):
        with closing(sqlite3.connect(f"file:{directory / 'database' / case['database']}?immutable=1", uri=True)) as db:
            return db.execute(case[column]).fetchall()

    for word, other in (("distinct", ""), ("desc", "ASC"), ("asc", "DESC")):
        changed = [
            case | {"output": query}
            for case in cases
            if (query := re.sub(rf"(?i)\b{word}\b", other, case["reference"])) != case["reference"]
            and actual[case["id"]] == "pass"
        ]
        expected = {
            case["id"]: "pass" if fetch_rows(case, "reference") == fetch_rows(case, "output") else "fail"
            for case in changed
        }
        assert get_outcomes(et.score(changed, scorers=scorers)) == expected
        assert "fail" in expected.values()


def test_queries_that_share_a_process_do_not_affect_each_other(database):
    disruptive = {
        7: ("SELECT length(randomblob(400000000))", "out of memory"),
        8: ("SELECT length(randomblob(400000001))", "out of memory"),
        20: (LONG_QUERY.format("count(*)"), "timeout"),
        21: ("BEGIN", "runtime error"),
        22: ("CREATE TEMP TABLE t (size)", "runtime error"),
        23: ("PRAGMA case_sensitive_like = ON", "runtime error"),
    }
    pairs = [(f"SELECT {i} + 1", f"SELECT {i} + {1 + i % 2} FROM t WHERE name LIKE 'A'") for i in range(150)]
    expected = [None if i % 2 == 0 else "wrong result" for i in range(150)]
    for index, (query, error_type) in disruptive.items():
        pairs[index], expected[index] = (pairs[index][0], query), error_type
    reasons = get_reasons(database, pairs, timeout=0.3, memory_mb=200)
    assert [reason and reason.partition(":")[0] for reason in reasons] == expected


def test_reference_that_exhausts_memory_is_not_attributed_to_the_answer(database):
    pairs = [("SELECT 1", "SELECT 1"), ("SELECT length(randomblob(400000000))", "SELECT 2"), ("SELECT 3", "SELECT 3")]
    first, second, third = get_reasons(database, pairs, memory_mb=200)
    assert first is third is None and "the reference does not run (it needed more than 200 MB)" in second
