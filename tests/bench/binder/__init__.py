"""The binder beside a plain informer that watches everything."""
