"""What several commands share. Nothing here imports a command."""
