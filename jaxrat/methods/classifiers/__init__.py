"""Classifiers that read everything, as baselines and as black boxes."""
