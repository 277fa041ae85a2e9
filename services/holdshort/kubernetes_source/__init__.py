"""The kubernetes-source: publishes what a cluster's Gateways need, and writes their status."""
