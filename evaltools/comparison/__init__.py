"""Comparing scored runs: compatibility checks, paired metrics and attribution."""
