"""From files to batches. Nothing here imports a method."""
