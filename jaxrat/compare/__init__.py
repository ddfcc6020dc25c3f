"""`jaxrat compare`: from a grid of methods, tasks, rates and seeds to a paper's table."""
