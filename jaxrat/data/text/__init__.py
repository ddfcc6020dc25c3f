"""Turns text into tokens, ids and vectors."""
