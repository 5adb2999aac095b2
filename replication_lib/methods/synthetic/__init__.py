"""Training text with the same repeats, made of other tokens."""
