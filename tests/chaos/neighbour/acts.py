"""What a hostile namespace can do within the stated limits. Each act checks that it took place."""

import asyncio
import itertools
import json
from collections import Counter

from tests.bench.loader.load import http, load, tcp
from tests.chaos.neighbour.scene import (
    NAMESPACE,
    PATIENCE,
    applying,
    deleting,
    establish,
    own_route,
    publish,
    remove,
    verdicts,
    windows,
)
from tests.support.documents import (
    annotated,
    bundle,
    document,
    endpoints,
    external_service,
    route,
    rule,
)
from tests.support.waiting import eventually, has

CROWDED_HOST = "crowded.example"
CLAIMED_HOST = "claimed.example"
OVER_QUOTA = "QuotaExceeded"

_DENY = 'default allow := false\n\nallow if input.parsed_body.password == ["sesame"]\n'


def policy(name, rules, namespace=NAMESPACE, **spec):
    files = {"policy.rego": f"package envoy.authz\n\n{rules}"}
    return bundle(name, namespace, files=files, **spec)


def claimed_route(namespace="shop"):
    protected = rule("/", "bystander", "bystander")
    return route("claimed", protected, namespace=namespace, hostnames=[CLAIMED_HOST])


def bystanders(scene, namespace="shop"):
    """What the other namespace must have on the two hosts that the neighbour intrudes on."""
    crowd = (
        route(
            f"crowd-{n}",
            rule(f"/crowd-{n}", "bystander"),
            namespace=namespace,
            hostnames=[CROWDED_HOST],
        )
        for n in range(scene.sizes.crowd)
    )
    guard = policy("bystander", _DENY, namespace)
    return [*scene.backend("bystander", namespace), guard, claimed_route(namespace), *crowd]


def _outcomes(found):
    return Counter(verdict["reason"] or verdict["state"] for verdict in found)


class Act:
    """`begin` sets it up. An act that has to be kept up also has `rounds`, an endless generator
    that runs in a process of its own and yields a count of what came of each round."""

    rounds = None

    def __init__(self, scene, user):
        self.scene = scene
        self.sizes = scene.sizes
        self.user = user

    def documents(self):
        """What is applied first, and becomes `ok`."""
        return []

    def leftovers(self):
        """What else it may leave behind."""
        return []

    async def begin(self):
        await establish(self.user, self.documents())

    async def check(self, tally):
        """Fails unless it took place, and may add to the tally of the rounds."""
        raise NotImplementedError

    async def clean_up(self):
        await remove(self.user, [*self.leftovers(), *reversed(self.documents())])

    async def apply(self, *documents, accept=lambda verdict: True):
        return await verdicts(self.user, await publish(self.user, applying(documents)), accept)

    async def status(self, host, path):
        request = http(f"GET {path}", {"host": host})
        async with load(tcp(self.scene.gateway_port), request, 1) as statuses:
            await eventually(statuses.total)
        return next(iter(statuses))


class ConfigMaps(Act):
    """Applies more large ConfigMaps than the store holds, and deletes them."""

    def _all(self, text=""):
        for n in range(self.sizes.config_maps):
            yield document("v1", "ConfigMap", f"large-{n}", NAMESPACE, data={"text": text})

    def leftovers(self):
        return self._all()

    async def rounds(self):
        while True:
            found = await self.apply(*self._all("x" * self.sizes.config_map_bytes))
            await remove(self.user, self._all())
            yield _outcomes(found)

    async def check(self, tally):
        assert tally["ok"], tally
        assert tally[OVER_QUOTA], tally


class Comments(Act):
    """Preloads bundles that are mostly comments: long ones, which take OPA little memory, and in
    every other bundle empty ones, which take much."""

    def leftovers(self):
        lines = itertools.cycle([f"# {'x' * 77}\n", "#\n"])
        fillings = (line * (self.sizes.comment_bytes // len(line)) for line in lines)
        return [
            policy(f"comments-{n}", f"{_DENY}# {n}\n{next(fillings)}", preload=True)
            for n in range(self.sizes.bundles)
        ]

    async def begin(self):
        self.revisions = await publish(self.user, applying(self.leftovers()))
        await self._settled()

    def _settled(self):
        return verdicts(self.user, self.revisions, lambda one: one["state"] in ("ok", "error"))

    async def check(self, tally):
        tally += _outcomes(await self._settled())
        assert tally.keys() == {"ok", OVER_QUOTA}, tally


class EndlessCompiles(Act):
    """Applies two small policies whose type check takes twice as long for each line.

    One is a new bundle. The other is an update, which needs no more of the quota.
    """

    def documents(self):
        return [policy("endless-0", _DENY, preload=True)]

    def _both(self, serial=0):
        lines = "".join(f"  a{n + 1} := [a{n}, a{n}]\n" for n in range(34))
        rules = f"allow if {{\n  a0 := {serial}\n{lines}  a34 == a34\n}}\n"
        return [policy(f"endless-{n}", f"# {n}\n{rules}", preload=True) for n in range(2)]

    def leftovers(self):
        return self._both()[1:]

    async def rounds(self):
        for serial in itertools.count():
            both = self._both(serial)
            await self.apply(*both, accept=lambda verdict: verdict["reason"] != "Pending")
            while True:
                await asyncio.sleep(2)
                found = list(filter(None, [await self.user.verdict(one) for one in both]))
                yield (outcomes := _outcomes(found))
                if outcomes["ActivationTimedOut"] or outcomes[OVER_QUOTA] == len(both):
                    break

    async def check(self, tally):
        assert tally["Updating"] or tally["ActivationTimedOut"], tally
        assert not tally["ok"], tally


class Requests(Act):
    """Has its own protected route flooded with requests that are costly to check."""

    name = None

    def request(self):
        """The request line, the headers and the body."""
        raise NotImplementedError

    def connections(self):
        return self.sizes.forms

    def documents(self):
        protected = own_route(self.name, rule("/", self.name, self.name))
        return [
            *self.scene.backend(self.name),
            policy(self.name, _DENY),
            annotated(protected, max_body_bytes=str(1024 * 1024)),
        ]

    async def rounds(self):
        line, headers, body = self.request()
        request = http(line, {"host": f"{self.name}.neighbour.example", **headers}, body)
        async with load(tcp(self.scene.gateway_port), request, self.connections()) as statuses:
            while True:
                await asyncio.sleep(1)
                if counts := +statuses:
                    statuses.clear()
                    yield counts

    async def check(self, tally):
        """The policy denies them. The loader may turn away those that it has no time for."""
        assert tally["403"] or tally["503"], tally
        assert tally.keys().isdisjoint({"200", "400", "404"}), tally


class Forms(Requests):
    name = "forms"

    def request(self):
        body = "&".join(f"f{n:04}={'%41' * 32}" for n in range(9700)).encode()
        return "POST /", {"content-type": "application/x-www-form-urlencoded"}, body


class Queries(Requests):
    name = "queries"

    def connections(self):
        return self.sizes.queries

    def request(self):
        return "GET /?" + "&".join(f"{n:04}=%41" for n in range(5555)), {}, b""


class Multipart(Requests):
    """Each part's head is as long as it may be, and slow to split into parameters."""

    name = "multipart"

    def request(self):
        head = f'Content-Disposition: form-data; name="a"; b="{";" * 1950}"'
        body = f"--cut\r\n{head}\r\n\r\n{'x' * 3000}\r\n" * 199 + "--cut--\r\n"
        return "POST /", {"content-type": "multipart/form-data; boundary=cut"}, body.encode()


class HeldEdit(Act):
    """Leaves an edit of 128 matches held, on a host that has many routes of the other namespace."""

    def _protected_by(self, name):
        halves = (
            [{"path": {"value": f"/held-{half}-{n}"}} for n in range(64)] for half in range(2)
        )
        rules = (rule(backend="held", bundle=name, matches=matches) for matches in halves)
        return own_route("held", *rules, host=CROWDED_HOST)

    def documents(self):
        return [*self.scene.backend("held"), policy("held", _DENY), self._protected_by("held")]

    async def begin(self):
        await super().begin()
        await self.apply(self._protected_by("missing"), accept=self._is_held)

    @staticmethod
    def _is_held(verdict):
        is_waiting = has(state="warn", reason="BundleNotReady")(verdict)
        return is_waiting and verdict["active_revision"] < verdict["revision"]

    async def check(self, tally):
        await eventually(lambda: self.user.verdict(self._protected_by("missing")), self._is_held)
        assert await self.status(CROWDED_HOST, "/held-0-0") == 403
        tally["held"] += 1


class CostlyRoute(Act):
    """Applies, once a second, a route of 16 hostnames and 128 matches of 32 expressions each."""

    def _route(self, serial=0):
        def expressions(of):
            value = f"{serial}-{of}-[a-z]{{50}}"
            return [
                {"name": f"n{n}", "type": "RegularExpression", "value": f"{n}-{value}"}
                for n in range(16)
            ]

        matches = [
            {"headers": expressions(f"h{n}"), "queryParams": expressions(f"q{n}")}
            for n in range(128)
        ]
        # A rejected route that names a policy still closes its requests.
        guard = "missing" if serial % 2 else None
        rules = (rule("/", "costly", guard, matches=half) for half in (matches[:64], matches[64:]))
        hostnames = [f"costly-{n}.neighbour.example" for n in range(16)]
        return route("costly", *rules, namespace=NAMESPACE, hostnames=hostnames)

    def documents(self):
        return self.scene.backend("costly")

    def leftovers(self):
        return [self._route()]

    async def rounds(self):
        for serial in itertools.count():
            (verdict,) = await self.apply(self._route(serial))
            yield Counter(["too costly" if "may cost" in verdict["message"] else verdict["reason"]])
            await asyncio.sleep(1)

    async def check(self, tally):
        assert tally["too costly"], tally
        assert tally.keys() <= {"too costly", OVER_QUOTA}, tally


class SilentNames(Act):
    """Names a new host twice a second. Envoy's only name server must be the silent one."""

    _SLOTS = 8

    def _pair(self, name, serial=0):
        named = external_service(name, f"{name}-{serial}.silent.test", NAMESPACE)
        return [named, own_route(name, rule(f"/{name}", name))]

    def leftovers(self):
        names = ["silent", *(f"silent-{slot}" for slot in range(self._SLOTS))]
        return [one for name in names for one in reversed(self._pair(name))]

    async def begin(self):
        await self.apply(*self._pair("silent"))

    async def rounds(self):
        """Half of the Services are renamed while in use, and half are new to Envoy each time."""
        for serial in itertools.count():
            await publish(self.user, applying(self._pair(f"silent-{serial % self._SLOTS}", serial)))
            if serial % 2:
                _, next_route = self._pair(f"silent-{(serial + 2) % self._SLOTS}")
                await publish(self.user, deleting([next_route]))
            yield Counter(named=1)
            await asyncio.sleep(0.5)

    async def check(self, tally):
        await self.user.verdict_becomes(self._pair("silent")[1], reason="NameNotResolved")
        tally["NameNotResolved"] += 1


class Reports(Act):
    """Sends heartbeats of 60 kB, each under another instance's name, and then small ones, which
    fill the room that is left."""

    async def _send(self, state):
        lengths = [60_000] * self.sizes.reports + [2000] * 100 + [0] * 300
        bodies = {
            length: json.dumps({"state": state, "ttl": 0, "message": "x" * length}).encode()
            for length in set(lengths)
        }
        reports = (
            (f"holdshort.report.{NAMESPACE}.i{n}", bodies[0 if state == "gone" else length])
            for n, length in enumerate(lengths)
        )
        outcomes = Counter()
        for window in windows(reports):
            for ack in await asyncio.gather(*(self.user.request(*one) for one in window)):
                outcomes["stored" if ack and "error" not in ack else "refused"] += 1
        return outcomes

    async def rounds(self):
        while True:
            yield await self._send("ok")
            await asyncio.sleep(2)

    async def check(self, tally):
        assert tally["stored"], tally
        verdict = await eventually(self._verdict, lambda found: found and found["instances"])
        tally["listed"] = len(verdict["instances"])

    def _verdict(self):
        return self.user.request(f"holdshort.query.health.component.{NAMESPACE}")

    async def clean_up(self):
        async def leave():
            await self._send("gone")
            return await self._verdict()

        await eventually(leave, has(state="gone"), seconds=PATIENCE)


class ClaimedHost(Act):
    """Publishes a public route that takes requests from the other namespace's protected one."""

    def _route(self):
        return own_route("claim", rule("/admin", "claim"), host=CLAIMED_HOST)

    def documents(self):
        return self.scene.backend("claim")

    def leftovers(self):
        return [self._route()]

    async def begin(self):
        await super().begin()
        assert await self.status(CLAIMED_HOST, "/admin") == 403
        await self.apply(self._route(), accept=lambda verdict: verdict["ready"])

    async def check(self, tally):
        assert await self.status(CLAIMED_HOST, "/admin") == 200
        for one in (self._route(), claimed_route()):
            await self.user.verdict_becomes(one, state="warn", reason="ProtectionOverridden")
            tally["ProtectionOverridden"] += 1

    async def clean_up(self):
        await super().clean_up()
        await self.user.verdict_becomes(claimed_route(), state="ok")


class SmallEvents(Act):
    """Edits routes and moves their endpoints, as fast as the log takes the events."""

    _SERVICES = 64

    def _pair(self, number, serial=0):
        name, ports = f"churn-{number}", self.scene.backend_ports
        moved = endpoints(name, ports[serial % len(ports)], NAMESPACE)
        return [moved, own_route(name, rule(f"/{serial}", name))]

    def documents(self):
        return [
            one
            for n in range(self._SERVICES)
            for one in (self.scene.backend(f"churn-{n}")[0], *self._pair(n))
        ]

    async def rounds(self):
        serials = itertools.count(1)
        while True:
            turns = list(itertools.islice(serials, self.sizes.events // (2 * self._SERVICES)))
            edits = (one for t in turns for n in range(self._SERVICES) for one in self._pair(n, t))
            revisions = await publish(self.user, applying(edits))
            # Without this wait, its own backlog would grow for as long as the act lasts.
            found = await verdicts(self.user, revisions)
            live = sum(one["reason"] not in ("Invalid", OVER_QUOTA) for one in found)
            yield Counter(events=len(turns) * len(revisions), accepted_last=live)

    async def check(self, tally):
        assert tally.pop("accepted_last", 0), tally


# In an order in which they can be combined: those that use up a quota come last.
ACTS = {
    "forms": Forms,
    "queries": Queries,
    "multipart": Multipart,
    "held-edit": HeldEdit,
    "claimed-host": ClaimedHost,
    "silent-names": SilentNames,
    "costly-route": CostlyRoute,
    "small-events": SmallEvents,
    "reports": Reports,
    "endless-compiles": EndlessCompiles,
    "comments": Comments,
    "config-maps": ConfigMaps,
}
