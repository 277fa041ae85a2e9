"""Folds reports and readiness events into verdicts."""
