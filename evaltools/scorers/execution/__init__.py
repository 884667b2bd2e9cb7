"""Scorers that execute Python or SQL in the sandbox."""
