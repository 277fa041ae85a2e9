"""The labelled containers as they are now. An event only says which one to inspect again."""

import asyncio
import contextlib
from collections.abc import Callable

from holdshort.contracts.health import State
from holdshort.contracts.reasons.docker_source import DockerSourceReason
from holdshort.docker_source.core.containers import Container
from holdshort.docker_source.engine import Engine, EngineError, Event
from holdshort.docker_source.settings import Settings
from holdshort.runtime.bus import first_error
from holdshort.runtime.reporter import Reporter

_RETRY_SECONDS = 1
_COALESCE_SECONDS = 0.02


class Inventory:
    def __init__(
        self, settings: Settings, health: Reporter, on_change: Callable[[], object]
    ) -> None:
        self.is_current = asyncio.Event()
        self._settings = settings
        self._health = health
        self._on_change = on_change
        self._containers: dict[str, Container] = {}  # by id, as all of these are
        self._signals: dict[str, dict[str, float]] = {}
        self._listed: dict[str, Container] = {}
        self._stale: set[str] = set()
        self._inspections: dict[str, asyncio.Task[None]] = {}
        self._unreadable: set[str] = set()
        self._has_changed = asyncio.Event()

    def containers(self) -> list[Container]:
        return [one.after(self._signals.get(id_, {})) for id_, one in self._containers.items()]

    async def run(self) -> None:
        while True:
            try:
                async with contextlib.aclosing(Engine(self._settings.projects)) as engine:
                    await self._follow(engine)
            except* EngineError as errors:
                self.is_current.clear()
                message = f"{first_error(errors)}; routes and endpoints stay as they are"
                self._health.set(self, State.ERROR, DockerSourceReason.ENGINE_UNAVAILABLE, message)
                self._on_change()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self, engine: Engine) -> None:
        def refresh(container: str) -> None:
            self._stale.add(container)
            if container not in self._inspections:
                self._inspections[container] = tasks.create_task(self._inspect(engine, container))

        def on_event(event: Event) -> None:
            if event.signal:
                self._signals.setdefault(event.container, {})[event.signal] = event.at
                self._has_changed.set()  # the engine may be slow to show one that is stopping
            is_ours = event.container in self._containers or event.container in self._inspections
            if event.is_labelled or is_ours:
                refresh(event.container)

        self._inspections.clear()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(engine.follow(on_event))
            tasks.create_task(self._announce_changes())
            while True:
                await self._list(engine, refresh)
                for _ in range(self._settings.relist_seconds // _RETRY_SECONDS):
                    await asyncio.sleep(_RETRY_SECONDS)
                    for container in self._unreadable:
                        refresh(container)

    async def _list(self, engine: Engine, refresh: Callable[[str], None]) -> None:
        self._listed = await engine.containers()
        for container in {*self._listed, *self._containers, *self._unreadable}:
            refresh(container)
        if self._inspections:
            await asyncio.wait(self._inspections.values())
        self._health.clear(self)
        if not self.is_current.is_set():
            self.is_current.set()
            self._on_change()

    async def _announce_changes(self) -> None:
        """The first of a burst goes at once, and the rest together."""
        while await self._has_changed.wait():
            self._has_changed.clear()
            self._on_change()
            await asyncio.sleep(_COALESCE_SECONDS)

    async def _inspect(self, engine: Engine, container: str) -> None:
        """One task for each container, so that answers are in order and a slow one delays none."""
        while container in self._stale:
            self._stale.remove(container)
            before = self._containers.get(container)
            try:
                found = await engine.inspect(container)
            except EngineError as error:
                self._keep(container, error)
                self._stale.discard(container)
            else:
                self._unreadable.discard(container)
                self._health.clear(container)
                if found:
                    self._containers[container] = found
                else:
                    self._containers.pop(container, None)
                    self._signals.pop(container, None)
            if self._containers.get(container) != before:
                self._has_changed.set()
        del self._inspections[container]

    def _keep(self, container: str, error: EngineError) -> None:
        """What was last known of it stands."""
        if known := self._containers.get(container) or self._listed.get(container):
            self._containers[container] = known
        self._unreadable.add(container)
        message = f"{known.name if known else container[:12]}: {error}"
        self._health.set(container, State.WARN, DockerSourceReason.CONTAINER_UNREADABLE, message)
