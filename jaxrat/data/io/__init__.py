"""Downloads, archives and text files."""
