"""What a binding comes to, as functions of the objects that it names."""
