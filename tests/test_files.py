import pytest

from evaltools.files import open_atomic_writer, stage_directory, write_file_atomically


def test_interrupted_write_preserves_file_and_leaves_no_temporary_file(tmp_path):
    write_file_atomically(path := tmp_path / ("x" * 250), [b"old", b" content"])
    with pytest.raises(KeyboardInterrupt), open_atomic_writer(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old content", [path])


def test_staged_directory_appears_only_on_success(tmp_path):
    with pytest.raises(ValueError, match="failed"), stage_directory(tmp_path / "v1") as staging:
        (staging / "file").touch()
        raise ValueError("failed")
    assert list(tmp_path.iterdir()) == []
    with stage_directory(tmp_path / "v1") as staging:
        (staging / "file").touch()
    assert list(tmp_path.rglob("*")) == [tmp_path / "v1", tmp_path / "v1" / "file"]
