"""From resources to Envoy configuration. No I/O: `planner` takes changes and gives resources."""
