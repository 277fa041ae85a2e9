"""Gives each Gateway its proxies: a Deployment, a Service and a certificate."""
