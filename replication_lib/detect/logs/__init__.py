"""Read chat logs into turns."""
