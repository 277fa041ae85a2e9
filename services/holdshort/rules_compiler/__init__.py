"""Holds one shared structure of outbound rules for each mesh and policy type."""
