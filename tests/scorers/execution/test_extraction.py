import pytest

from evaltools.scorers.execution.extraction import extract_python_code, extract_sql_query

CODE = "def double(x):\n    return 2 * x"


@pytest.mark.parametrize("language", ["sql", "postgresql", "PostgreSQL", "mysql", "t-sql", "duckdb", ""])
def test_sql_fence_may_name_a_dialect(language):
    assert extract_sql_query(f"Here:\n```{language}\nSELECT 1\n```\nDone.") == "SELECT 1"


@pytest.mark.parametrize("prefix", ["", "FACTOR = 2\n", "# Doubles x.\n", "@cache\n"])
@pytest.mark.parametrize("suffix", ["", "\nThat doubles it.", "\nExample:\n```python\nprint(double(4))\n```\nDone."])
def test_answer_may_close_a_fence_that_the_prompt_opened(prefix, suffix):
    assert extract_python_code(f"{prefix}{CODE}\n```{suffix}", "double") == prefix + CODE


def test_sql_answer_may_close_a_fence():
    assert extract_sql_query("select name from users\n```\nThat lists them.") == "select name from users"


@pytest.mark.parametrize("introduction", ["Here it is:", "Sure.", "import nothing, and use this:"])
def test_unclosed_fence_after_prose_opens_a_block(introduction):
    assert extract_python_code(f"{introduction}\n```\n{CODE}", "double") == CODE
