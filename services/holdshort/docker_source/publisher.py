"""Puts the containers' resources into the mirror, and lets them linger when the containers go."""

import asyncio
import time

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import ENDPOINT_SLICE
from holdshort.contracts.reasons.docker_source import DockerSourceReason
from holdshort.docker_source.core import documents
from holdshort.docker_source.core.addresses import Reach
from holdshort.docker_source.core.plans import Notice, Plan, make_plans, route_key
from holdshort.docker_source.inventory import Inventory
from holdshort.docker_source.settings import Settings
from holdshort.runtime.service import Runtime
from holdshort.sources.mirror import Mirror

_TIMER_SLACK = 0.01  # a timer may fire early


class Publisher:
    """A route without containers answers 503. Were it deleted, a broader one would serve it."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.inventory = Inventory(settings, runtime.health, self._update)
        self.mirror = Mirror(runtime, documents.PUBLISHED, self._is_known, self._on_stored)
        self._runtime = runtime
        self._reach = Reach(settings.networks, settings.host_address)
        self._linger_seconds = settings.linger_seconds
        self._plans: dict[Key, Plan] = {}  # by Service, as all of these are
        self._lingering: dict[Key, tuple[Plan, float]] = {}  # the last plan, and when it ended
        self._released: set[Key] = set()  # sooner than the orphans of an earlier run may be
        self._taken: set[Key] = set()
        self._current_since: float | None = None

    def _update(self) -> None:
        if not self.inventory.is_current.is_set():
            self._current_since = None
            return
        if self._current_since is None:
            self._current_since = self._start_lingering()
        self._release([key for key, (_, at) in self._lingering.items() if self._has_lingered(at)])
        earlier = {key: last for key, (last, _) in self._lingering.items()} | self._plans
        plans = make_plans(self.inventory.containers(), self._reach, self.mirror.is_taken, earlier)
        for key in self._plans.keys() - plans.keys():
            self._lingering[key] = self._plans[key], self._start_lingering()
            self.mirror.discard(documents.slice_key(key))
            message = f"its containers were removed; it is kept for {self._linger_seconds:g} s"
            self._tell(key, Notice(State.NOT_READY, DockerSourceReason.NO_READY_CONTAINER, message))
        for key, plan in plans.items():
            if plan != self._plans.get(key):
                self._lingering.pop(key, None)
                self._put(key, plan)
        self._plans = plans
        self._release(list(filter(self._has_successor, self._lingering)))
        if self._has_lingered():
            self._released.clear()
        self.mirror.wake()

    def _put(self, key: Key, plan: Plan) -> None:
        mirror, slice_key = self.mirror, documents.slice_key(key)
        mirror.put(key, documents.service(key, plan), error=plan.fault)
        # A container that was never read may be one of the endpoints that an earlier run stored.
        if plan.is_complete or mirror.wants(slice_key):
            mirror.put(slice_key, documents.endpoint_slice(key, plan))
        if plan.paths:
            mirror.put(route_key(key), documents.route(key, plan), error=plan.fault)
        elif not plan.fault:
            mirror.discard(route_key(key))
        self._tell(key, plan.notice if plan.is_complete else None)

    def _tell(self, key: Key, notice: Notice | None) -> None:
        if notice:
            seen = Readiness(*notice, observed=True, boot=self._runtime.health.boot)
            self._runtime.set_readiness(key, seen)
        else:
            self._runtime.clear_readiness(key)

    def _release(self, keys: list[Key]) -> None:
        for key in keys:
            del self._lingering[key]
            self._released.add(key)
            self.mirror.discard(route_key(key))
            self.mirror.discard(key)
            self._tell(key, None)

    def _has_successor(self, key: Key) -> bool:
        last, _ = self._lingering[key]
        heirs = (plan for one, plan in self._plans.items() if one.namespace == key.namespace)
        return any(heir.succeeds(last) for heir in heirs)

    def _start_lingering(self) -> float:
        asyncio.get_running_loop().call_later(self._linger_seconds + _TIMER_SLACK, self._update)
        return time.monotonic()

    def _has_lingered(self, since: float = 0) -> bool:
        """Only time counts in which a container's return would have been seen."""
        assert self._current_since is not None
        return time.monotonic() - max(since, self._current_since) >= self._linger_seconds

    def _is_known(self, key: Key) -> bool:
        if self._current_since is None:
            return False
        if self.mirror.wants(key):
            return True
        plan = self._plans.get(service := documents.service_key(key))
        if key.kind == ENDPOINT_SLICE.token:
            return plan is None  # at once, as Docker gives the addresses to other containers
        if plan:
            return not plan.fault  # or it may be the fault that hides the route's labels
        return service in self._released or self._has_lingered()

    def _on_stored(self, key: Key) -> None:
        if self.mirror.is_taken(key) != (key in self._taken):
            self._taken ^= {key}
            if documents.service_key(key) in self._plans:
                self._update()
