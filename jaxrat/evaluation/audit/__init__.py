"""The audit: checks of whether a run's highlights can be trusted."""
