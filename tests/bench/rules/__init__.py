"""The shared rule structure beside a build for each proxy."""
