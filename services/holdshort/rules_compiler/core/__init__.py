"""Which policies apply between a proxy and a destination, and what they come to."""
