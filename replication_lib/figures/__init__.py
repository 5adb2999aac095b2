"""Figure functions take a measure's table and return a plotly figure."""
