"""Explains a model that exists already, by asking it about copies of each text."""
