"""The command line: `python -m launch.train`, `launch.explain` and `launch.evaluate`."""
