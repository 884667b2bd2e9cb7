"""Exploratory analysis: slice discovery, failure clustering, history, power and perplexity."""
