"""The commands that change resources and show their health."""
