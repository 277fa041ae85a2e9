"""The working namespace: what it does and times, and what goes wrong for it."""

import asyncio
import contextlib
import itertools
import json
import math
import time
from statistics import median
from typing import NamedTuple

from holdshort.contracts.components import Component
from tests.bench.loader.load import http, tcp
from tests.chaos.neighbour.acts import CROWDED_HOST, claimed_route
from tests.chaos.neighbour.scene import applying, deleting
from tests.support.bundles import only
from tests.support.documents import bundle, route, rule
from tests.support.user import key_of

HOST = "shop.example"
GIVE_UP_SECONDS = 60

# The seconds between two samples.
CHANGE_PACE, REVOCATION_PACE, REQUEST_PACE = 0.2, 0.75, 0.02
CROWDED_CHANGE_PACE = 0.5  # or the changes alone would keep Envoy busy
# What a resource passes through when its own namespace changes it.
_OF_A_CHANGE = {"Pending", "Updating", "AwaitingProxy", "AwaitingProbe", "Deleting", "Deleted"}


class Timing(NamedTuple):
    median: float
    longest: float

    @classmethod
    def of(cls, seconds, pace):
        """A sample counts once for each turn that it took, or a long stall would count as one."""
        turns = (math.ceil(min(one, GIVE_UP_SECONDS) / pace) for one in seconds)
        weighted = itertools.chain(*map(itertools.repeat, seconds, turns))
        return cls(median(weighted), max(seconds))


class Timings(NamedTuple):
    change: Timing
    revocation: Timing
    request: Timing


class Connection:
    """A bare keep-alive client, so that measuring takes little from the two cores."""

    def __init__(self, port):
        self._connect = tcp(port)
        self._streams = None

    async def status(self, host, path, user="nobody"):
        """Or the error that came in its place."""
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS):
                reader, writer = self._streams = self._streams or await self._connect()
                writer.write(http(f"GET {path}", {"host": host, "x-user": user}))
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        except (OSError, asyncio.IncompleteReadError) as error:
            self._streams = None
            return repr(error)
        return int(head[9:12])


def _admitting(name, user):
    return bundle(name, files={"policy.rego": only(user)})


class Worker:
    def __init__(self, stack, user):
        self.sent = 0
        self.failures = []
        self.departures = []  # the verdicts that left `ok`
        self._stack = stack
        self._user = user
        self._serials = itertools.count()
        self._admitted = 0

    def documents(self, scene):
        return [
            *scene.backend("web", "shop"),
            _admitting("orders", "ada"),
            _admitting("staff", "user-0"),
            route("site", rule("/site"), hostnames=[HOST]),
            route("orders", rule("/orders", bundle="orders"), hostnames=[HOST]),
            route("staff", rule("/staff", bundle="staff"), hostnames=[HOST]),
        ]

    @contextlib.asynccontextmanager
    async def watching(self, is_claimed=False):
        """Counts afresh. With `is_claimed`, the claimed route is right to be `warn`."""
        self.sent, self.failures, self.departures = 0, [], []
        changed = ("policybundle.shop.staff", "httproute.shop.staff", "httproute.shop.new-")

        async def note(message):
            verdict, topic = json.loads(message.data), message.subject.split(".", 3)[3]
            is_own_doing = topic.startswith(changed) and verdict["reason"] in _OF_A_CHANGE
            is_warned = is_claimed and topic == key_of(claimed_route())
            if not (verdict["state"] in (("ok", "warn") if is_warned else ("ok",)) or is_own_doing):
                self.departures.append(f"{topic}: {verdict['state']}, {verdict['reason']}")

        topics = ["resource.*.shop.>", *(f"component.{name}" for name in Component)]
        subscriptions = [
            await self._user.nats.subscribe(f"holdshort.health.{one}", cb=note) for one in topics
        ]
        async with asyncio.TaskGroup() as tasks:
            checks = tasks.create_task(self._check_requests()), tasks.create_task(self._probe())
            yield
            for task in checks:
                task.cancel()
        for subscription in subscriptions:
            await subscription.unsubscribe()

    async def _check_requests(self):
        connection = Connection(self._stack.gateway_port)
        cases = ("/site", "eve", 200), ("/orders", "ada", 200), ("/orders", "eve", 403)
        for path, user, status in itertools.cycle(cases):
            await self._expect({status}, connection, HOST, path, user)
            await asyncio.sleep(0.05)

    async def _probe(self):
        while True:
            answer = await self._stack.probe(Component.HEALTH_AGGREGATOR, "/health")
            if not answer or answer[0] != 200:
                self.departures.append(f"/health: {answer and answer[0]}")
            await asyncio.sleep(1)

    async def _expect(self, statuses, connection, *request):
        status = await connection.status(*request)
        self.sent += 1
        if status not in statuses:
            self.failures.append(f"{request[1].partition('-')[0]}: {status}")
        return status

    async def measure(self, host, seconds, is_enough=lambda: True):
        """Changes on `host`, revocations and requests, side by side and each at its own pace."""
        is_over = False
        change_pace = CROWDED_CHANGE_PACE if host == CROWDED_HOST else CHANGE_PACE

        async def sample(pace, timed, *arguments):
            connection, found = Connection(self._stack.gateway_port), []
            while not is_over:
                began = time.perf_counter()
                found.append(await timed(connection, *arguments))
                await asyncio.sleep(began + pace - time.perf_counter())
            return Timing.of(found, pace)

        async with asyncio.TaskGroup() as tasks:
            samplers = [
                tasks.create_task(sample(change_pace, self._change, host)),
                tasks.create_task(sample(REVOCATION_PACE, self._revocation)),
                tasks.create_task(sample(REQUEST_PACE, self._request)),
            ]
            await asyncio.sleep(seconds)
            while not is_enough():  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            is_over = True
        return Timings(*(sampler.result() for sampler in samplers))

    async def _publish(self, events):
        """An event that the log refuses is sent again, and that time counts."""
        ((key, body),) = events
        while "seq" not in (ack := await self._user.request(f"holdshort.apply.{key}", body) or {}):
            self.failures.append(f"an event: {ack.get('error', {}).get('description')}")
            await asyncio.sleep(0.1)

    async def _seconds_until(self, events, before, after, *request, pause=0.001):
        """From publishing until the request's status changes; infinite if it does not."""
        began = time.perf_counter()
        await self._publish(events)
        while await self._expect({before, after}, *request) != after:
            if (waited := time.perf_counter() - began) > GIVE_UP_SECONDS:
                return math.inf
            await asyncio.sleep(max(pause, waited / 50))
        return time.perf_counter() - began

    async def _change(self, connection, host):
        name = f"new-{next(self._serials)}"
        new = route(name, rule(f"/{name}"), hostnames=[host])
        request = connection, host, f"/{name}"
        seconds = await self._seconds_until(applying([new]), 404, 200, *request)
        # The next change must not wait behind this one's removal.
        if await self._seconds_until(deleting([new]), 200, 404, *request, pause=0.02) == math.inf:
            self.failures.append("a deleted route still answers")
        return seconds

    async def _revocation(self, connection):
        request = connection, HOST, "/staff", f"user-{self._admitted}"
        await self._expect({200}, *request)
        self._admitted += 1
        edit = _admitting("staff", f"user-{self._admitted}")
        return await self._seconds_until(applying([edit]), 200, 403, *request)

    async def _request(self, connection):
        began = time.perf_counter()
        await self._expect({200}, connection, HOST, "/orders", "ada")
        return time.perf_counter() - began
