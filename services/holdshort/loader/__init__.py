"""Runs the OPA instances that routes need before they are needed, and answers decisions."""
