"""Reads files, and turns their rows into examples and batches."""
