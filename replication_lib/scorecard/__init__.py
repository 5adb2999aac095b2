"""A verdict on each claim of the two sources, from the tables that runs have stored."""
