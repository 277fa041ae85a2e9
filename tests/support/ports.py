import asyncio
import itertools

from holdshort.runtime import ports
from holdshort.runtime.ports import free_port

__all__ = ["accepts", "free_port", "keep_to_share"]


def keep_to_share(worker, workers):
    """A port is free until its server starts, so two workers could otherwise choose the same."""
    ports._candidates = itertools.cycle(ports._RANGE[worker::workers])


async def accepts(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
