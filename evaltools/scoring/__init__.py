"""Scoring a run: scorer selection, execution, aggregation, storage and verification."""
