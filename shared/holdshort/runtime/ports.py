"""Finds free TCP ports."""

import collections
import contextlib
import itertools
import secrets
import socket

from holdshort.runtime.errors import StartupError

# Below the range that the kernel gives to outgoing connections, so that a port stays free while
# its server restarts.
_RANGE = range(12_000, 32_000)
_candidates = itertools.islice(itertools.cycle(_RANGE), secrets.randbelow(len(_RANGE)), None)
_MOST_RESERVATIONS = 256
_reservations: collections.deque[socket.socket] = collections.deque()


def probe(host: str, port: int) -> None:
    """Raises OSError unless a server could listen there."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.create_server((host, port), family=family).close()


def free_port() -> int:
    """Successive calls give different ports, as do calls in processes that run side by side."""
    for port in itertools.islice(_candidates, len(_RANGE)):
        with contextlib.suppress(OSError):
            probe("127.0.0.1", port)
            _reserve(port)
            return port
    raise StartupError(f"no port from {_RANGE.start} to {_RANGE.stop} is free")


def _reserve(port: int) -> None:
    """A port stays free until its server starts, so the UDP port of its number serves as a lock."""
    with contextlib.ExitStack() as on_failure:
        lock = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        lock.bind(("127.0.0.1", port))
        on_failure.pop_all()
    _reservations.append(lock)
    if len(_reservations) > _MOST_RESERVATIONS:
        _reservations.popleft().close()
