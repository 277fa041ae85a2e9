"""`holdshort rules` and `holdshort bootstrap`."""
