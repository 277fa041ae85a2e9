"""A running loader, as its tests drive it."""

import psutil

from tests.support.bundles import fetch
from tests.support.documents import bundle
from tests.support.waiting import eventually


class Loader:
    def __init__(self, stack, user):
        self.stack = stack
        self.user = user

    async def start(self, **settings):
        if "intake" not in self.stack.processes:
            self.stack.launch("intake")
        await self.stack.start("loader", **settings)
        await self.stack.ready("intake")

    async def load(self, name, policy=None, **spec):
        """Applies a preloaded bundle, and returns what the loader says once it has tried it."""
        if policy:
            spec["files"] = {"policy.rego": policy}
        revision = await self.user.apply(bundle(name, preload=True, **spec))
        under_way = ("Downloading", "Activating", "Updating")
        return await eventually(
            lambda: self.user.readiness("loader", bundle(name)),
            lambda said: (
                said and said["revision"] == revision and said.get("reason") not in under_way
            ),
        )

    def says(self, name, **fields):
        return self.user.readiness_becomes("loader", bundle(name), **fields)

    def record(self, name):
        return self.user.stored(f"output.bundle.loader.test.policybundle.shop.{name}")

    def check(self, name, path="/", **options):
        """Asks as Envoy does."""
        address = self.stack.address("loader", "envoy_authz")
        return fetch(f"http://{address}/shop/{name}{path}", **options)

    async def status(self, name, user="ada"):
        return (await self.check(name, headers={"x-user": user})).status

    async def comes_to(self, status, name, user="ada"):
        await eventually(lambda: self.status(name, user), lambda found: found == status)

    def engines(self):
        """The OPA processes that are serving."""
        found = []
        for child in psutil.Process(self.stack.processes["loader"].pid).children():
            try:
                if "--server" in child.cmdline():
                    found.append(child)
            except psutil.NoSuchProcess:
                continue
        return found
