"""Finds free TCP ports."""

import contextlib
import itertools
import secrets
import socket

from holdshort.runtime.errors import StartupError

# Below the range that the kernel gives to outgoing connections, so that a port stays free while
# its server restarts.
_RANGE = range(12_000, 32_000)
_candidates = itertools.islice(itertools.cycle(_RANGE), secrets.randbelow(len(_RANGE)), None)


def probe(host: str, port: int) -> None:
    """Raises OSError unless a server could listen there."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.create_server((host, port), family=family).close()


def free_port() -> int:
    """Successive calls give different ports."""
    for port in itertools.islice(_candidates, len(_RANGE)):
        with contextlib.suppress(OSError):
            probe("127.0.0.1", port)
            return port
    raise StartupError(f"no port from {_RANGE.start} to {_RANGE.stop} is free")
