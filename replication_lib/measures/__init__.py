"""Numbers, as tables. Drawing and storing them happen elsewhere."""
