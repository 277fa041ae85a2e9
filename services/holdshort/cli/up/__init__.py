"""`holdshort up`: the whole stack as supervised local processes."""
