"""The guard in front of an OpenAI-compatible server. It imports no torch."""
