"""Gates, rate control, decoding and mitigations, and one file for each paper's objective."""
