"""Pretrained models: the hub, word vectors, one transformer, and a short file for each family."""
