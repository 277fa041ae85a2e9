"""The health aggregator: folds heartbeats and readiness reports into verdicts."""
