"""Flax networks. They read the packed layout of `jaxrat.core.batch`."""
