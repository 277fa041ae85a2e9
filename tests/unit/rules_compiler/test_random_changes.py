"""After any sequence of changes, the shared structure agrees with a naive build for each proxy."""

import random

import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.records import Accepted, Acknowledged
from holdshort.rules_compiler.core.compiler import Compiler
from holdshort.rules_compiler.core.policy_index import implied_documents
from holdshort.xds.core.resolve.merged_policies import MergedPolicies
from tests.support.documents import GATEWAY_API, document
from tests.support.kuma import dataplane, kuma, outbound, timeout
from tests.support.naive_rules import NaiveRules, look_up
from tests.support.user import key_of

SITE = AdmissionConfig(zone="east")
GATEWAY = Key("gateway", "a", "edge")
TYPES = ("MeshTimeout", "MeshRetry")
NAMES, SPACES = ("web", "api", "edge"), ("a", "b")


class Author(random.Random):
    """Draws from few names, so that documents keep meeting."""

    def some(self, **choices):
        return {key: self.choice(values) for key, values in choices.items() if self.random() < 0.5}

    def labels(self):
        rare = {"kuma.io/origin": "global", "kuma.io/zone": "west", "kuma.io/mesh": "other"}
        odd = {key: value for key, value in rare.items() if self.random() < 0.08}
        return self.some(app=NAMES, tier=("x", "y")) | odd

    def proxy(self):
        name, labels = self.choice(NAMES), self.labels()
        if self.random() < 0.25:
            return document(GATEWAY_API, "Gateway", name, self.choice(SPACES), labels)
        tags = {"kuma.io/service": self.choice(NAMES), **self.some(version=("1", "2"))}
        calls = [outbound(n, f"{self.choice(NAMES)}.{self.choice(SPACES)}") for n in (1, 2)]
        return dataplane(name, self.choice((*SPACES, None)), tags, calls, labels=labels)

    def destination(self):
        if self.random() < 0.15:
            return {"type": "Mesh", "name": self.choice(("default", "other"))}
        ports = self.sample([{"port": 80}, {"port": 81, "name": "admin"}], self.randint(1, 2))
        name, space = self.choice(NAMES), self.choice(SPACES)
        if self.random() < 0.3:
            return kuma("MeshService", name, space, self.labels(), ports=ports)
        return document("v1", "Service", name, space, self.labels(), spec={"ports": ports})

    def policy(self):
        name = self.choice(NAMES)
        selects = self.choice(
            [
                {"kind": "Mesh"},
                {"kind": "Mesh", "proxyTypes": [self.choice(("Gateway", "Sidecar"))]},
                {"kind": "Dataplane"},
                {"kind": "Dataplane", "labels": self.some(app=NAMES, tier=("x", "y"))},
                {"kind": "Dataplane", "name": name, **self.some(namespace=SPACES)},
                {"kind": "MeshSubset", "tags": self.some(version=("1", "*"))},
                {"kind": "MeshService", "name": name},
                {"kind": "MeshServiceSubset", "name": name, "tags": {"version": "2"}},
            ]
        )
        kind = self.choice(TYPES)
        labels = self.labels() | ({"kuma.io/effect": "shadow"} if self.random() < 0.05 else {})
        space = self.choice((*SPACES, "kuma-system", None))
        items = [self.item(kind) for _ in range(self.randint(1, 3))]
        return kuma(kind, self.choice("pqrs"), space, labels, targetRef=selects, to=items)

    def item(self, kind):
        name, port = self.choice(NAMES), self.some(sectionName=("80", "81", "admin"))
        legacy = f"{name}_{self.choice(SPACES)}_svc{self.choice(('', '_80', '_81'))}"
        target = self.choice(
            [
                {"kind": "Mesh"},
                {"kind": "MeshService", "name": name, **self.some(namespace=SPACES), **port},
                {"kind": "MeshService", "labels": {"app": name}, **port},
                {"kind": "MeshService", "name": legacy},
            ]
        )
        times = [f"{seconds}s" for seconds in range(1, 60)]
        if kind == "MeshRetry":
            conf = {"http": self.some(numRetries=range(9), retryOn=(["503"], ["5xx"], []))}
        else:
            conf = {"http": self.some(requestTimeout=times), **self.some(idleTimeout=times)}
        return {"targetRef": target, "default": conf}


class World:
    """A compiler, with what it has stored and reported."""

    def __init__(self, records=(), connected=()):
        self.compiler = Compiler(SITE, GATEWAY)
        self.stored, self.verdicts = MergedPolicies(), {}
        for key, record in dict(records).items():
            self.compiler.accept(key, record)
        for key in connected:
            self.compiler.set_connected(key, True)
        self.publish()

    def publish(self):
        plan = self.compiler.plan()
        assert plan.obsolete.isdisjoint(plan.rules)
        self.stored.rules |= plan.rules
        self.stored.classes = _without_nones(self.stored.classes | plan.classes)
        for key in plan.obsolete:
            del self.stored.rules[key]
        reported = dict(self.compiler.readiness([Acknowledged(10**9)]))
        self.verdicts = _without_nones(self.verdicts | reported)


def _without_nones(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


def check_answers(world, records):
    documents = implied_documents(GATEWAY) | {key: r.document for key, r in records.items()}
    naive, index = NaiveRules(documents, SITE), world.compiler.index
    answered = 0
    for key, proxy in naive.proxies.items():
        proxies = index.proxies.classes[key]
        for kind in TYPES:
            rules = naive.build(proxy, kind)
            matched = [policy.name for policy in index.matched(kind, proxies)]
            assert matched == [policy.name for policy, _ in naive.matched(proxy, kind)]
            for place, destination in index.destinations.members.items():
                for section in (None, *(section for _, section in destination.ports)):
                    conf, origins = look_up(rules, proxy, destination.identity, section)
                    selectors = index.aimed_at(destination.identity, section)
                    entries = index.lookup(kind, proxies, proxy.mesh, selectors)
                    assert [(entry.policy.name, entry.index) for entry in entries] == origins
                    assert index.merge(entries) == conf
                    answered += conf is not None
                    is_called = any(service.key == place for service in proxy.outbounds)
                    is_routable = key.kind == "gateway" and place.kind == "service"
                    if key in world.stored.classes and (is_called or is_routable):
                        assert world.stored.confs(key, place, section or "_").get(kind) == conf
    return answered


@pytest.mark.parametrize("seed", range(8))
def test_random_changes(seed):
    author, world, records, connected = Author(seed), World(), {}, set()
    answered = 0
    for revision in range(1, 160):
        if records and author.random() < 0.2:
            del records[key := author.choice(list(records))]
            world.compiler.delete(key, revision)
        else:
            made = author.choice([author.proxy, author.destination, *[author.policy] * 2])()
            records[key := Key.parse(key_of(made))] = Accepted("", revision, 0, 0, made)
            world.compiler.accept(key, records[key])
        if author.random() < 0.3:
            key = Key("dataplane", author.choice((*SPACES, "default")), author.choice(NAMES))
            connected ^= {key}
            world.compiler.set_connected(key, key in connected)
        if author.random() < 0.6:
            world.publish()
            fresh = World(records, connected)
            assert (world.stored, world.verdicts) == (fresh.stored, fresh.verdicts)
            if revision % 4 == 0:
                answered += check_answers(world, records)
    assert answered > 500

    for key in records:
        world.compiler.delete(key, 0)
    world.publish()
    assert (world.stored, world.verdicts) == (World().stored, {})
    assert set(world.compiler.index.proxies.classes.values()) == {frozenset()}


def test_changes_among_policies_whose_order_is_circular():
    """There, one policy can reorder two others that point at another Service."""
    author, world, records = Author(0), World(), {}
    picks = [{}, {"labels": {"kuma.io/display-name": "edge"}}, {"name": "edge", "namespace": "a"}]
    for name in NAMES:
        made = document("v1", "Service", name, "a", spec={"ports": [{"port": 80}]})
        records[key := Key.parse(key_of(made))] = Accepted("", 1, 0, 0, made)
        world.compiler.accept(key, records[key])
    for revision in range(2, 400):
        target = {"kind": "MeshService", "labels": {"kuma.io/display-name": author.choice(NAMES)}}
        selects = {"kind": "Dataplane", **author.choice(picks)}
        role = {"kuma.io/policy-role": author.choice(("system", "producer"))}
        labels = role | {
            "kuma.io/zone": SITE.zone,
            "kuma.io/origin": author.choice(("global", "zone")),
        }
        limit = f"{1 + revision % 59}s"
        made = timeout(author.choice("pqrs"), None, target, limit, selects=selects, labels=labels)
        records[key := Key.parse(key_of(made))] = Accepted("", revision, 0, 0, made)
        world.compiler.accept(key, records[key])
        world.publish()
        assert check_answers(world, records)
