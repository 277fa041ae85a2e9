"""Validates change events once and keeps the last good revision of each resource."""
