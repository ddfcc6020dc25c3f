"""Opens the run folders that earlier releases wrote."""
