"""A Kubernetes client for any service: kubeconfig, discovery, informers and an informer cache."""
