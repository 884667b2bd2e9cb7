"""Validating a test suite and its scorers: lint and audit."""
