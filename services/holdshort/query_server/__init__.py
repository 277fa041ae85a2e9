"""The query-server: reads the store for publishers, each within its own namespace."""
