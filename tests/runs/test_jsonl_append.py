import pytest

from evaltools.runs.jsonl import append_jsonl, open_jsonl_appender


def append_with_appender(path, rows):
    with open_jsonl_appender(path) as append_row:
        for row in rows:
            append_row(row)


@pytest.mark.parametrize("append_rows", [append_jsonl, append_with_appender])
@pytest.mark.parametrize(
    ("content", "expected_prefix"),
    [
        (None, b""),
        (b"", b""),
        (b'{"a"', b""),
        (b'{"a": 1}\n', b'{"a": 1}\n'),
        (b'{"a": 1}', b'{"a": 1}\n'),
        (b'{"a": 1}\n{"a": "\xc3', b'{"a": 1}\n'),
    ],
)
def test_append_keeps_complete_lines_and_drops_truncated_line(tmp_path, append_rows, content, expected_prefix):
    path = tmp_path / "log.jsonl"
    if content is not None:
        path.write_bytes(content)
    append_rows(path, [{"b": 2}, {"b": "\ud83d"}])
    assert path.read_bytes() == expected_prefix + b'{"b":2}\n{"b":"\\ud83d"}\n'
