"""The tables and figures of the docs. Run these from a clone."""
