"""Stage 2: resolves a Route, a Gateway or a backend against the inputs, into the IR."""
