"""Signed scores for the words of any classifier, with no training."""
