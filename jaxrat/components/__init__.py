"""What objectives are made of. Nothing here imports Flax."""
