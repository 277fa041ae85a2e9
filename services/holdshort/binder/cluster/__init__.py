"""Serves the bindings of a Kubernetes cluster, by patching its workloads."""
