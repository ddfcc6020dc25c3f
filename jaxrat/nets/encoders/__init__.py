"""From word vectors to one state a word."""
