"""Pretrained transformers: one network, and a short file for each family of models."""
