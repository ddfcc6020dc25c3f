"""The one trainer. It runs any `Method`, and knows none by name."""
