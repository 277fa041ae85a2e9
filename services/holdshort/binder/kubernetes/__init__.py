"""Serves the ServiceBindings of a Kubernetes cluster, by patching its workloads."""
