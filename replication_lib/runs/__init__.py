"""Settings, the run folder, and running the notebooks into it."""
