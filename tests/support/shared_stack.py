"""One NATS, intake, xds and Envoy for a series of tests that kill nothing."""

from holdshort.cli.common.stored import known
from holdshort.runtime.connection import connect
from tests.support.envoy import Envoy
from tests.support.stack import Stack
from tests.support.user import User
from tests.support.waiting import eventually


class SharedStack:
    """Each test finds it without resources. After one that left other traces, it starts anew."""

    def __init__(self, new_folder):
        self.stack = self.envoy = None
        self._new_folder = new_folder
        self._processes = {}

    async def acquire(self):
        if self.stack is None:
            self.stack, self._processes = Stack(self._new_folder()), None
            await self.stack.start_nats()
            await self.stack.start("intake", "xds")
            self.envoy = await Envoy.start(self.stack)
            self._processes = dict(self.stack.processes)

    async def release(self):
        is_clean = False
        try:
            running = {n: c for n, c in self.stack.processes.items() if c.process.poll() is None}
            is_clean = running == self._processes and await self._delete_resources()
        finally:
            if not is_clean:
                self.close()

    def close(self):
        if self.stack:
            self.stack.close()
        self.stack = self.envoy = None

    async def _delete_resources(self):
        """False if a Gateway was among them, as its listeners would still be draining."""
        async with connect(self.stack.nats_url, "holdshort", "test") as connection:
            keys = [str(key) for key in await known(connection)]
        if any(key.startswith("gateway.") for key in keys):
            return False
        user = await User.connect(self.stack.nats_url)
        try:
            for key in keys:
                await user.delete(key)
            for key in keys:
                for reporter in ("intake", "xds"):
                    await eventually(
                        lambda k=key, r=reporter: user.readiness(r, k), lambda said: not said
                    )
        finally:
            await user.close()
        return True
