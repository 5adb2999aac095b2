"""Measures return tidy DataFrames, and never plot or write."""
