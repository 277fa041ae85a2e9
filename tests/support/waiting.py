import asyncio
import inspect
import time

PATIENCE = 45


async def eventually(probe, accept=bool, *, seconds=PATIENCE):
    """Calls `probe` until `accept` likes its result, and returns that result."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while True:
        result = probe()
        if inspect.isawaitable(result):
            result = await result
        if accept(result):
            return result
        assert time.monotonic() < deadline, f"still not so after {seconds} s: {result!r}"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def has(**fields):
    """Accepts a mapping that has these fields."""
    return lambda found: found is not None and fields.items() <= found.items()
