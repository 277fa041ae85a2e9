import asyncio
import contextlib
import itertools
import random
import socket

# Below the range that the kernel gives to outgoing connections, so that a port stays free while
# its server restarts.
_candidates = itertools.cycle(random.SystemRandom().sample(range(12_000, 32_000), 20_000))


def free_port():
    while True:
        port = next(_candidates)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


async def accepts(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
