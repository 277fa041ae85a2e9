"""A hostile namespace, for the fault tests and for the benchmark."""
