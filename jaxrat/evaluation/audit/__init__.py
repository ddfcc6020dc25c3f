"""Whether a run's highlights deserve belief."""
