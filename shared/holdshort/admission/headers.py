"""Reads the headers of a change event."""

from collections.abc import Mapping


def header(headers: Mapping[str, str], name: str) -> str | None:
    """Clients differ in the letter case that they give a header's name."""
    found = (value for given, value in headers.items() if given.lower() == name.lower())
    return next((value.strip() for value in found), None)
