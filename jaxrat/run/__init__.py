"""A run's life: its request, its folder, starting, training, finishing and loading."""
