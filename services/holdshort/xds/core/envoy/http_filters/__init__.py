"""Envoy's HTTP filters."""
