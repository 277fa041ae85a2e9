"""Turns what is ready into Envoy configuration, and learns what each proxy acknowledged."""
