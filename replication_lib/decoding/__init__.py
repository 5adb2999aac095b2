"""The one decoder. It works on token ids, and nothing in it is exported."""
