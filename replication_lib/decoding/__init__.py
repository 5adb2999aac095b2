"""The one decoder. It knows only token ids, and is private so that it can be rebuilt."""
