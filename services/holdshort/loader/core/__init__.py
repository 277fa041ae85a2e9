"""The loader's decisions, free of I/O."""
