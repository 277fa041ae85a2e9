"""`holdshort plan`: the services' own decisions, made for the state before and after."""
