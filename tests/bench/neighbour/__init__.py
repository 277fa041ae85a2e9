"""What one namespace can do to the changes, revocations and requests of another."""
