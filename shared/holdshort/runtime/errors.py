"""Errors that reach the user as one line, never as a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class StartupError(Exception):
    """Something that the operator must put right, such as a busy port or a missing program."""


class NewerFormatError(StartupError):
    """The store needs a later version to read it."""


class UsageError(Exception):
    """A flag or variable has a value that cannot be used."""


class RestartError(Exception):
    """What this process remembers no longer fits the store. It starts afresh, under the same id."""


class BusError(Exception):
    """The connection to NATS cannot be relied on. Services answer it by connecting afresh."""


class RefusedError(BusError):
    """The NATS server answered with an error, or would have."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class DeniedError(BusError):
    """These credentials do not allow it, so trying again will not help."""


@contextmanager
def listening_on(address: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise StartupError(f"cannot listen on {address}: {why}") from error
