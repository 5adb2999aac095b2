"""Loops in texts that a model has already written."""
