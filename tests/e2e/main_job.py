"""The main job, played with nothing but a NATS client and HTTP, on the files of the example shop.

The demo and every end-to-end test run these same steps. `stack` is one of those in `stacks.py`.
"""

import copy
import json
import os
from unittest import mock

import aiohttp
from pyservicebinding.binding import ServiceBinding

from tests.support.user import User, key_of
from tests.support.waiting import eventually, has

COMPONENTS = {"intake", "loader", "binder", "rules-compiler", "xds", "health-aggregator"}
ALICE = {"Authorization": "Bearer alice"}
MALLORY = {"Authorization": "Bearer mallory"}


class MainJob:
    def __init__(self, stack, say=print):
        self.stack = stack
        self.say = say
        self.shop = stack.documents()
        self.user = None
        self.refused = None  # accepts the verdict on the broken revision

    async def play(self):
        """Each step's docstring is its heading in the commentary."""
        steps = (
            self.watch_the_components,
            self.publish_routes,
            self.finish_the_download,
            self.bind_a_database,
            self.set_a_timeout,
            self.publish_a_mistake,
            self.stop_and_start,
            self.delete_everything,
        )
        self.user = await User.connect(self.stack.nats_url)
        try:
            for number, step in enumerate(steps, 1):
                self.say(f"\n{number}. {step.__doc__}")
                await step()
        finally:
            await self.user.close()

    async def watch_the_components(self):
        """One subscription shows the health of everything."""
        seen = await self.user.record("holdshort.health.>")
        self.note("subscribe", "holdshort.health.>")
        subjects = {f"holdshort.health.component.{name}" for name in COMPONENTS}
        subjects.add("holdshort.health.overall")

        def unready():
            newest = dict(seen)
            return [subject for subject in subjects if not newest.get(subject, {}).get("ready")]

        await eventually(unready, lambda waiting: not waiting)
        self.note("ready", ", ".join(sorted(COMPONENTS)))

    async def publish_routes(self):
        """A slow bundle holds up the route that needs it, and no other."""
        backend = [name for name in ("web-service", "web-endpoints") if name in self.shop]
        await self.publish("orders-bundle", "orders-route", *backend, "catalog-route")
        await self.verdict("catalog-route", has(state="ok"))
        await self.expect(200, "/catalog")

        def blames_the_bundle(verdict):
            blamed = has(kind="PolicyBundle", namespace="shop", name="orders")
            return has(state="not_ready")(verdict) and blamed(verdict["cause"])

        await self.verdict("orders-route", blames_the_bundle)
        await self.expect(503, "/orders", ALICE, meanwhile={404})

    async def finish_the_download(self):
        """The download finishes, OPA starts, and the Rego decides."""
        await self.stack.hurry_the_bundle_server()
        await self.verdict("orders-route", has(state="ok"))
        await self.expect(200, "/orders", ALICE)
        await self.expect(403, "/orders", MALLORY)
        await self.expect(403, "/orders")

    async def bind_a_database(self):
        """A ServiceBinding puts a Secret where its workload looks for it."""
        await self.publish("db-secret", "web-deployment", "db-binding")
        await self.verdict("db-binding", has(state="ok"))
        await self.expect_the_database()

    async def set_a_timeout(self):
        """A MeshTimeout reaches Envoy."""
        await self.expect(200, "/catalog/slow")
        await self.publish("web-timeout")
        await self.verdict("web-timeout", has(state="ok"))
        await self.expect(504, "/catalog/slow", meanwhile={200})

    async def publish_a_mistake(self):
        """A misspelt `filters` would leave the route open. It is refused; the old one serves on."""
        good = await self.user.verdict(self.shop["orders-route"])
        broken = copy.deepcopy(self.shop["orders-route"])
        rule = broken["spec"]["rules"][0]
        rule["filter"] = rule.pop("filters")
        revision = await self.send(broken)
        self.refused = has(
            state="warn", reason="Invalid", revision=revision, active_revision=good["revision"]
        )
        verdict = await self.verdict("orders-route", self.refused)
        assert "spec.rules[0].filter" in verdict["message"], verdict
        await self.expect(200, "/orders", ALICE)
        await self.expect(403, "/orders")

    async def stop_and_start(self):
        """Stop everything and start it again: it is all back."""
        await self.user.close()
        await self.stack.stop()
        self.note("stopped", "NATS, the six services and Envoy")
        await self.stack.start()
        self.user = await User.connect(self.stack.nats_url)
        self.note("started", "and nothing is published again")
        await self.verdict("catalog-route", has(state="ok"))
        await self.expect(200, "/catalog")
        await self.expect(504, "/catalog/slow")
        await self.verdict("orders-route", self.refused)
        await self.expect(403, "/orders", meanwhile={503})
        await self.expect(200, "/orders", ALICE)
        await self.verdict("db-binding", has(state="ok"))
        await self.expect_the_database()

    async def delete_everything(self):
        """Delete things, and they go."""
        await self.delete("web-timeout")
        await self.expect(200, "/catalog/slow", meanwhile={504})
        await self.delete("orders-route")
        await self.expect(404, "/orders", meanwhile={403, 503})
        await self.delete("db-binding")
        await eventually(self.databases, lambda found: not found)
        self.note("files", "shop/web/db is gone")
        await self.delete("catalog-route")
        await self.expect(404, "/catalog", meanwhile={200})

        for document in self.shop.values():
            await self.user.delete(document)
        for document in self.shop.values():
            await self.user.verdict_becomes(document, state="gone")
        await eventually(self.user.overall, has(state="ok", causes=[]))
        self.note("overall", "ok, with the rest deleted too")

    # What a user does, with its commentary

    def note(self, what, detail):
        self.say(f"   {what:10}{detail}")

    async def send(self, document):
        revision = await self.user.apply(document)
        self.note("publish", f"holdshort.apply.{key_of(document)} (revision {revision})")
        return revision

    async def publish(self, *names):
        for name in names:
            await self.send(self.shop[name])

    async def delete(self, name):
        await self.user.delete(self.shop[name])
        self.note("publish", f'holdshort.apply.{key_of(self.shop[name])} {{"deleted": true}}')
        await self.verdict(name, has(state="gone"))

    async def verdict(self, name, accept):
        verdict = await eventually(lambda: self.user.verdict(self.shop[name]), accept)
        self.note("verdict", f"{_name(verdict)} is {verdict['state']}")
        if verdict["state"] not in ("ok", "gone"):
            cause = verdict["cause"] or verdict
            self.note("", f"cause: {_name(cause)}, {cause['reason']}: {cause['message']}")
        return verdict

    async def expect(self, status, path, headers=None, *, meanwhile=()):
        """The very first request must give `status`, unless it gives one of `meanwhile`."""

        async def request():
            url = self.stack.gateway_url + path
            async with aiohttp.request("GET", url, headers=headers) as response:
                body = await response.text()
            assert response.status in {status, *meanwhile}, f"GET {path}: {response.status} {body}"
            return response.status, body

        _, body = await eventually(request, lambda answer: answer[0] == status)
        who = f" as {headers['Authorization'].split()[1]}" if headers else ""
        shown = json.dumps(json.loads(body)) if status == 200 else ""
        self.note("GET", f"{path}{who} -> {status} {shown}".rstrip())

    async def databases(self):
        root = await self.stack.bindings_root() / "shop" / "web"
        with mock.patch.dict(os.environ, SERVICE_BINDING_ROOT=str(root)):
            try:
                return ServiceBinding().bindings("postgresql")
            except FileNotFoundError:
                return []

    async def expect_the_database(self):
        found = await self.databases()
        assert found == [self.shop["db-secret"]["stringData"]], found
        self.note("files", f"pyservicebinding reads {', '.join(sorted(found[0]))} in shop/web/db")


def _name(resource):
    return f"{resource['kind']} {resource['namespace']}/{resource['name']}"
