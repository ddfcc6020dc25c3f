"""Writes a model as a small Python package that needs JAX, and not jaxrat."""
