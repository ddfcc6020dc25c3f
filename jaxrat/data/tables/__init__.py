"""Users' own data: from a file, a data frame or lists, to a corpus or to texts to explain."""
