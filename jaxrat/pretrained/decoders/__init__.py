"""Language models that read from left to right: their families, their network and their prompts."""
