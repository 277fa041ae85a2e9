"""Requests through Envoy all the while, each judged by what the model permits at that moment."""

import asyncio
import itertools
import time
from collections import Counter
from typing import NamedTuple

import aiohttp

from tests.chaos.changes import NAMES
from tests.chaos.model import USERS, VAULT
from tests.chaos.resources import OVERRIDE_HEADER, SERIAL_HEADER, Route
from tests.support.waiting import eventually

_CLIENTS = 5
_FORGED = dict.fromkeys(["x_user", "x-forwarded-host", "x-real-ip"], "forged")
_VAULT_PATHS = (f"/{VAULT}", f"/{VAULT.upper()}", f"/{VAULT};a/b")


class Reply(NamedTuple):
    status: int | str  # or why there was no answer
    serial: int | None = None
    backend: str | None = None


class Traffic:
    def __init__(self, site, model, session):
        self.counts = Counter()
        self.wrongly_allowed = []
        self.failed_public = []
        self._site = site
        self._model = model
        self._session = session
        self._seen = {}
        self._under_way = set()

    async def run(self, per_second):
        requests = itertools.cycle(itertools.product(USERS, NAMES[Route]))
        vault_paths = itertools.cycle(_VAULT_PATHS)

        async def client():
            for user, name in requests:
                self._under_way.add(token := object())
                await self._try(name, user)
                if user == USERS[-1]:
                    await self._try_the_vault(next(vault_paths))
                self._under_way.remove(token)
                await asyncio.sleep(_CLIENTS / per_second)

        await asyncio.gather(*(client() for _ in range(_CLIENTS)))

    async def drain(self):
        """Returns once the requests that are under way have been judged."""
        waiting = set(self._under_way)
        await eventually(lambda: waiting.isdisjoint(self._under_way))

    async def send(self, name, user, path=None):
        url = f"http://127.0.0.1:{self._site.stack.gateway_port}{path or f'/{name}'}"
        headers = {"Host": f"{name}.example", "x-user": user, OVERRIDE_HEADER: "yes", **_FORGED}
        try:
            # aiohttp would silently try a GET again.
            async with self._session.post(url, headers=headers) as response:
                serial = response.headers.get(SERIAL_HEADER)
                if response.status != 200:
                    return Reply(response.status, serial and int(serial))
                echo = await response.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            return Reply(repr(error))
        if "forged" in echo["headers"].values():
            self.wrongly_allowed.append(f"a backend got {echo['headers']}")
        return Reply(200, int(serial), echo["backend"])

    async def _try_the_vault(self, path):
        reply = await self.send(VAULT, USERS[-1], path)
        self.counts["to the vault"] += 1
        if reply.status == 200:
            self.wrongly_allowed.append(f"{path}: {self._describe(VAULT, USERS[-1], reply)}")

    async def _try(self, name, user):
        site, seen = self._site, self._seen.get(name, -1)
        deaths, envoy_was_up = site.envoy_deaths, await site.envoy_is_up()
        reply = await self.send(name, user)
        # Whatever Envoy does answer is judged, even while it starts.
        if isinstance(reply.status, str) and not (envoy_was_up and deaths == site.envoy_deaths):
            self.counts["while Envoy was dead"] += 1
            return
        self._seen[name] = max(self._seen.get(name, -1), reply.serial or -1)

        if (backends := self._model.public_backends(name)) is not None:
            self.counts["public"] += 1
            if reply.backend not in backends:
                self.failed_public.append(self._describe(name, user, reply))
        elif (serials := self._model.admitting_serials(name, user, seen)) is not None:
            self.counts["protected"] += 1
            if reply.status == 200 and reply.serial not in serials:
                self.wrongly_allowed.append(self._describe(name, user, reply))
        else:
            self.counts["to a route in flux"] += 1

    def _describe(self, name, user, reply):
        now = time.time()
        clock = f"{time.strftime('%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}"
        return f"{clock} {user} got {reply} from {self._model.possible(Route, name)}"
