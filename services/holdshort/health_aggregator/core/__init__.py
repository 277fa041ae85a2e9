"""Folds reports and readiness events into verdicts. It knows no kind or service by name."""
