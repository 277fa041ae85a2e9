"""The loader: preloads an OPA instance for each policy bundle, and serves ext_authz checks."""
