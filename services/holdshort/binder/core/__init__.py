"""The binder's decisions, as pure functions of a binding and the objects that it names."""
