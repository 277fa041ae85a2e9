"""The health view alone, driven by calls."""

import msgspec

from holdshort.contracts.health import Readiness, Report
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.health_aggregator.core.declarations import Declarations
from holdshort.health_aggregator.core.view import HealthOptions, View, resource_verdict

ROUTE, BUNDLE, SECRET = "httproute.shop.web", "policybundle.shop.b", "secret.shop.s"


def instance(reporter):
    return Instance.parse(reporter if "." in reporter else f"{reporter}.a")


class World:
    """A view with a clock, which remembers the last verdict that it gave out for each resource."""

    def __init__(self, *ready, hold=0, **declared):
        self.view = View(Declarations.parse(**declared), hold, forget_after=60)
        self.now = 1000.0
        self.published = {}
        for reporter in ready:
            self.report(reporter)

    def report(self, reporter, state="ok", age=0, ttl=0, **fields):
        report = msgspec.convert({"state": state, "ttl": ttl, **fields}, Report)
        self.view.registry.record(instance(reporter), report, self.now - age, self.now)

    def set_readiness(
        self, reporter, key, state="ok", revision=None, active=None, *needs, **fields
    ):
        readiness = {"state": state, "revision": revision, "active_revision": active, **fields}
        report_key = ReportKey(instance(reporter), Key.parse(key))
        self.view.resources.set_readiness(
            report_key, msgspec.convert({**readiness, "depends_on": needs}, Readiness)
        )

    def register(self, key, revision, owner="xds"):
        self.set_readiness("intake", key, "ok", revision, revision, owner=owner)

    def reject(self, key, revision, accepted):
        fields = {"reason": "Invalid", "message": "spec.x: unknown", "owner": "xds"}
        self.set_readiness(
            "intake", key, "warn" if accepted else "error", revision, accepted, **fields
        )

    def delete(self, key, revision):
        self.set_readiness("intake", key, "gone", revision, reason="Deleted", owner="xds")

    def wait(self, seconds):
        self.now += seconds
        for forgotten in self.view.registry.tick(self.now):
            self.view.resources.forget(forgotten)

    def reconcile(self):
        changes = [change for change, _ in self.view.resources.reconcile(self.now, 10**6)]
        self.published |= {str(change.key): resource_verdict(change) for change in changes}
        return [str(change.key) for change in changes]

    def verdict(self, key=ROUTE):
        self.reconcile()
        return self.published[key]

    def brief(self, key=ROUTE):
        verdict = self.verdict(key)
        return verdict.state, verdict.reason, verdict.revision, verdict.active_revision

    def cause(self, key=ROUTE):
        cause = self.verdict(key).cause
        return cause and (cause.kind, cause.name, cause.reason)

    def component(self, name):
        verdict = self.view.component(name, self.now)
        return verdict.state, verdict.reason

    def overall(self, **options):
        self.reconcile()
        return self.view.overall(self.now, HealthOptions(**options))
