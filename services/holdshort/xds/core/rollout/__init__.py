"""Decides which revision of each route serves, and follows it until proxies have ACKed it."""
