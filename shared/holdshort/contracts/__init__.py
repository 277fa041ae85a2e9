"""What the services and their users agree on: keys, subjects, messages and resource kinds."""
