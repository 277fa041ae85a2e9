"""The places that a program can be installed from."""

from enum import StrEnum


class Source(StrEnum):
    """In the order in which they are tried."""

    APT = "apt"
    CONDA = "conda"
    BREW = "brew"
    PIP = "pip"
    RELEASE = "release"
