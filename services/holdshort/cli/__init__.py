"""The holdshort command: one module or folder for each word that a user types.

A command imports its work only when it runs, so that help is quick and services stay light.
"""
