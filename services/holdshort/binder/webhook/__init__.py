"""The mutating admission webhook, which binds a workload as it is created."""
