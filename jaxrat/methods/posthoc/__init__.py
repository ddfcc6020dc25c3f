"""Explainers of a black box."""
