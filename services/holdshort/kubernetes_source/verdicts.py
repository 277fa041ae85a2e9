"""Follows the health view's verdicts on what the source has published."""

import asyncio
import contextlib
from collections.abc import Callable

from holdshort.client.verdicts import ask, decode
from holdshort.contracts import subjects
from holdshort.contracts.health import HEARTBEAT_SECONDS, ResourceVerdict
from holdshort.contracts.keys import Key
from holdshort.kubernetes_source.core.kinds import JUDGED
from holdshort.runtime.connection import Connection, Message

# Longer than an election of the aggregator, since each change of this rewrites every status.
_BLIND_AFTER_SECONDS = 30
_RESOURCES = f"{subjects.HEALTH}.resource."


class Verdicts:
    def __init__(self, on_change: Callable[[Key], object]) -> None:
        self.is_blind = False
        self._on_change = on_change
        self._verdicts: dict[Key, ResourceVerdict | None] = {}
        self._to_ask: set[Key] = set()  # those whose present verdict we may have missed
        self._heard = asyncio.Event()

    def get(self, key: Key) -> ResourceVerdict | None:
        return self._verdicts.get(key)

    def follow(self, key: Key) -> None:
        if key not in self._verdicts:
            self._verdicts[key] = None
            self._to_ask.add(key)

    def forget(self, key: Key) -> None:
        self._verdicts.pop(key, None)
        self._to_ask.discard(key)

    async def listen(self, connection: Connection) -> None:
        self._to_ask = set(self._verdicts)
        await connection.subscribe(subjects.OVERALL, lambda _: self._heard.set())
        for kind in JUDGED:
            await connection.subscribe(f"{_RESOURCES}{kind.token}.>", self._on_verdict)
        while True:
            keys = {f"resource.{key}": key for key in self._to_ask}
            for topic, verdict in (await ask(connection, list(keys))).items():
                if keys[topic] in self._to_ask:  # or a newer one was published meanwhile
                    self._keep(keys[topic], verdict)
            await asyncio.sleep(HEARTBEAT_SECONDS / 4)

    async def watch_for_silence(self) -> None:
        """It needs no connection, as the bus may be what is away."""
        while True:
            self._heard.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BLIND_AFTER_SECONDS):
                    await self._heard.wait()
            if self.is_blind == self._heard.is_set():
                self.is_blind = not self.is_blind
                for key in self._verdicts:
                    self._on_change(key)

    def _on_verdict(self, message: Message) -> None:
        with contextlib.suppress(ValueError):
            if (key := Key.parse(message.subject.removeprefix(_RESOURCES))) in self._verdicts:
                self._keep(key, decode("resource", message.data))

    def _keep(self, key: Key, verdict: object) -> None:
        if isinstance(verdict, ResourceVerdict):
            self._to_ask.discard(key)
            self._verdicts[key] = verdict
            self._on_change(key)
