"""The translator and the rollout, without I/O. docs/architecture.md has the map."""
