"""What people read: the terminal, HTML, plots and output files."""
