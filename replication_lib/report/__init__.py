"""What a reader sees: a few general plots, marked text, and the HTML pages."""
