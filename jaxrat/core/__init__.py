"""The types, the options and the training kernel that every layer shares."""
