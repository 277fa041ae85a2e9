import asyncio

from holdshort.runtime.ports import free_port

__all__ = ["accepts", "free_port"]


async def accepts(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
