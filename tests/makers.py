"""Small runs with known outcomes."""

import json

import evaltools as et


def make_cases(n, /, **columns):
    """`n` cases that pass on "yes". A column is a function of the case's number."""
    return [{"id": f"c{i}", "must_contain": "yes", **{name: f(i) for name, f in columns.items()}} for i in range(n)]


def make_outputs(passes, **columns):
    return [
        {"id": f"c{i}", "output": "yes" if ok else "no", **{name: f(i) for name, f in columns.items()}}
        for i, ok in enumerate(passes)
    ]


def make_scored(passes, **columns):
    return et.score(make_cases(len(passes), **columns), make_outputs(passes))


def make_scored_pair(both_pass, regressed, fixed, both_fail, **columns):
    before = [True] * (both_pass + regressed) + [False] * (fixed + both_fail)
    after = [True] * both_pass + [False] * regressed + [True] * fixed + [False] * both_fail
    return make_scored(before, **columns), make_scored(after, **columns)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def get_outcomes(scored):
    return dict(scored.verdicts.select("id", "outcome").rows())


def read_directory_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
