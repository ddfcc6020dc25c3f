"""Reads and fetches files: downloads, archives, text files and Hugging Face models."""
