"""The kubernetes-source's decisions, without I/O."""
