"""Methods whose highlights are attention."""
