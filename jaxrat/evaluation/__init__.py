"""Runs a model over texts, and scores what it returns."""
