import json

import polars as pl
import pytest

import evaltools as et
from evaltools.runs.jsonl import JsonlContent

KEY = "abcdef123456"
MESSAGE = f"401 for https://example.com/v1?key={KEY}"
CASES = [{"id": "a", "input": "q", "must_contain": "x"}]
FAILED_RESULTS = [
    {"status": "error", "output": MESSAGE},
    {"status": "timeout", "output": MESSAGE},
    {"finish_reason": "error", "output": MESSAGE},
    {"output": "", "error_message": MESSAGE},
    {"output": "", "Exception": {"args": [MESSAGE], "code": 401}},
    {"output": "", "traceback": ["line 1", MESSAGE]},
]


def read_stored_text(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    return "".join(
        str(pl.read_parquet(path).to_dicts()) if path.suffix == ".parquet" else path.read_text() for path in files
    )


@pytest.mark.parametrize("result", FAILED_RESULTS)
@pytest.mark.parametrize("is_one_table", [False, True])
def test_key_in_error_text_is_not_stored(tmp_path, result, is_one_table):
    scored = et.score([CASES[0] | result]) if is_one_table else et.score(CASES, [{"id": "a"} | result])
    scored.save(tmp_path)
    stored_text = read_stored_text(tmp_path)
    assert KEY not in stored_text and "key=[redacted]" in stored_text


def test_displaced_error_column_is_redacted():
    outputs = et.read_outputs([{"output": "", "msg": "x", "error": MESSAGE}], {"msg": "error"})
    assert outputs["original_error"][0] == "401 for https://example.com/v1?key=[redacted]"


def test_answered_output_is_not_redacted():
    rows = [{"output": MESSAGE, "status": status} for status in ("ok", "truncated", "error")]
    assert [KEY in output for output in et.read_outputs(rows)["output"]] == [True, True, False]


def test_stored_lines_are_redacted_and_others_keep_their_bytes():
    clean_line = json.dumps({"id": "é", "status": "ok", "output": MESSAGE, "error": None}).encode() + b"\n"
    failed_lines = "".join(json.dumps({"status": "error"} | result) + "\n" for result in FAILED_RESULTS).encode()
    content = b"".join(JsonlContent.from_bytes(clean_line + failed_lines).redact_errors().iter_blocks())
    assert content.startswith(clean_line)
    assert (content.count(KEY.encode()), content.count(b"[redacted]")) == (1, len(FAILED_RESULTS))
