"""A run's life: its folder, starting, resuming, finishing and loading."""
