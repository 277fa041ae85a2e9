"""Gateway API's kinds. Each route kind is a dialect, which is lowered to a `routes.Route`."""
