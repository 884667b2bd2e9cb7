"""Normalising, tokenising and the n-gram kernel."""
