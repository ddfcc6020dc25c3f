"""Asks a model that exists already, and scores the words of its texts."""
