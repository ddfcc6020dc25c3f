"""The commands: `python -m launch.train`, `explain`, `evaluate`, `compare` and `export`."""
