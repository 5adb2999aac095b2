"""Methods that are too long for a cell of a notebook."""
