"""The recipes of `linear`, which are the default on a user's own texts."""
