"""Resolves and projects service bindings, watching only what a binding names."""
