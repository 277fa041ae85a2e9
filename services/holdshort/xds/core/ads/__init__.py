"""The delta ADS protocol: snapshots, subscriptions, ACKs and NACKs."""
