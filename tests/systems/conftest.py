import pytest

from evaltools.systems import runner
from tests.mock_server import MockServer


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    """Shorten the backoff, and unset the developer's API keys and base URLs."""
    monkeypatch.setattr(runner, "BACKOFF_SECONDS", 0.001)
    for provider in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "BASE_URL"):
            monkeypatch.delenv(f"{provider}_{name}", raising=False)


@pytest.fixture
def server():
    with MockServer() as mock_server:
        yield mock_server


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def cases():
    return [{"id": f"c{n}", "input": f"q{n}", "must_contain": f"q{n}"} for n in range(12)]
