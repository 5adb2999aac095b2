"""A small transformer, its training, and the probes that show whether it has learnt to copy."""
