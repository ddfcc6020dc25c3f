"""Reads a user's data from a file, a data frame or lists, as a corpus or as texts to explain."""
