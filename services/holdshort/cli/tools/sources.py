"""The places that a program can be installed from."""

from enum import StrEnum


class InstallSource(StrEnum):
    """In the order in which they are tried."""

    APT = "apt"
    CONDA = "conda"
    PIP = "pip"
    RELEASE = "release"
