"""Find loops in plain text and in logs. Nothing here needs a model, or imports torch."""
