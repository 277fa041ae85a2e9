"""The commands for understanding and undoing changes."""
