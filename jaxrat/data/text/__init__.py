"""From text to tokens, ids and vectors."""
