"""What is needed to open the runs of earlier releases, and nothing to train them."""
