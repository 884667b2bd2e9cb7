"""Calibrating scorer thresholds and judges against labels."""
