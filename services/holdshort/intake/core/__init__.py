"""Reads and judges documents. No I/O: the commands use it too."""
