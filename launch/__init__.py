"""The commands: `jaxrat train`, `explain`, `evaluate`, `compare` and `export`."""
