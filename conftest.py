"""Fixtures for the doctests in the package. Those of the other tests are in tests/conftest.py."""

import pytest

import evaltools as et


@pytest.fixture(autouse=True)
def prepare_doctest(request, doctest_namespace):
    """Run each doctest in a temporary directory, with `et` imported."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["et"] = et
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
