"""The holdshort command."""
