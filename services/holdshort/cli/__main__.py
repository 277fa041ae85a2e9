"""Runs the command as `python -m holdshort.cli`."""

from holdshort.cli.main import main

main()
