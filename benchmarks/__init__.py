"""Speed and memory, measured side by side. Run these from a clone."""
