"""Entailment scorers, and the extraction of numbers and names that they compare."""
