"""A load generator that is cheap enough not to be what is measured."""

import asyncio
import contextlib
import re
from collections import Counter

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@contextlib.asynccontextmanager
async def load(connect, request, connections=16):
    """Repeats one request on each connection while the block runs. Gives a count by status."""
    statuses = Counter()

    async def client():
        while True:
            reader, writer = await connect()
            try:
                while True:
                    writer.write(request)
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(_LENGTH.search(head)[1]))
                    statuses[int(head[9:12])] += 1
            except (asyncio.IncompleteReadError, ConnectionError):
                statuses["dropped"] += 1
            finally:
                writer.close()

    async with asyncio.TaskGroup() as tasks:
        clients = [tasks.create_task(client()) for _ in range(connections)]
        yield statuses
        for each in clients:
            each.cancel()


def tcp(port):
    return lambda: asyncio.open_connection("127.0.0.1", port)


def http(line, headers, body=b""):
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, f"content-length: {len(body)}", "", ""]).encode() + body
