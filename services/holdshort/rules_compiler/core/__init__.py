"""Pure policy matching: which policies apply to a proxy and a destination, and their merge."""
