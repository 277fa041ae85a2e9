"""Each transition of a route's rollout, as the planner carries it out and as readiness shows it."""

import json
import random

import pytest
from msgspec import Raw

from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.kinds.catalog import lower
from holdshort.contracts.kinds.gateway_api.gateway import implied_gateway
from holdshort.contracts.records import Accepted, ServingBundle
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.rollout import lifecycle
from holdshort.xds.core.rollout.changes import Changes
from holdshort.xds.core.rollout.lifecycle import TRANSITIONS, Event, Phase
from holdshort.xds.core.rollout.planner import Planner
from holdshort.xds.core.rollout.progress import AckStatus, Progress
from tests.support.documents import route, rule

GATEWAY, ROUTE = Key("gateway", "default", "gateway"), Key("httproute", "shop", "web")


def guarded(path, bundle=None):
    """It redirects, so that it needs nothing but its bundle."""
    made = rule(path, bundle=bundle, backendRefs=[])
    return made | {
        "filters": [*made.get("filters", ()), {"type": "RequestRedirect", "requestRedirect": {}}]
    }


# The bundle `up` serves, and the others do not until a step starts them.
REVISIONS = {
    "public": [guarded("/a")],
    "ready": [guarded("/a", "up")],
    "waiting": [guarded("/a", "slow")],
    "half waiting": [guarded("/a", "up"), guarded("/b", "slow")],
    "waiting for more": [guarded("/a", "other"), guarded("/b", "slow")],
    "protecting more": [guarded("/a", "other"), guarded("/public/admin", "other")],
}


class Rollout:
    """One route beside a public one, and a proxy that ACKs whatever it is sent."""

    def __init__(self):
        self.planner = Planner(Inputs(GATEWAY, implied_gateway(GATEWAY, 8080)), "127.0.0.1")
        self.changes, self.progress = Changes(self.planner), Progress(self.planner)
        self.revision, self.created = 0, {}
        self.planner.gateway(GATEWAY).reconcile_listeners()
        self.apply(Key("httproute", "shop", "public"), [guarded("/public")])
        self.take("start up")

    @property
    def state(self):
        return self.planner.routes[ROUTE]

    def apply(self, key, rules):
        self.revision += 1
        document = lower("HTTPRoute", Raw(json.dumps(route(key.name, *rules))))
        created = self.created.setdefault(key, self.revision)
        self.changes.route(key, Accepted("HTTPRoute", self.revision, created, 0, document))

    def take(self, step):
        match step.split():
            case ["start" | "stop" as verb, name]:
                key = ReportKey(Instance("loader", "a"), Key("policybundle", "shop", name))
                self.changes.bundle(
                    key, ServingBundle(1, "192.0.2.9", 7081) if verb == "start" else None
                )
            case ["delete"]:
                self.created.pop(ROUTE, None)
                self.changes.route(ROUTE, None)
            case ["nack"]:
                for entry in self.entries()[:1]:
                    self.planner.on_nack(entry, "no")
                self.changes.routes.add(ROUTE)
            case ["again"]:
                self.changes.routes.add(ROUTE)
            case _:
                self.apply(ROUTE, REVISIONS[step])
        planned = set(filter(None, self.planner.reconcile(self.changes.routes)))
        self.changes.routes.clear()
        config = self.planner.gateway(GATEWAY)
        list(config.stage())
        config.snapshot.commit()
        for key in planned:
            self.progress.route_planned(key)
        self.progress.delivered(GATEWAY, AckStatus(config.snapshot.generation))

    def entries(self):
        plan = self.state.plan if ROUTE in self.planner.routes else None
        return [e for placed in plan.placements.values() for e in placed.entries] if plan else []

    def summary(self):
        """The verdict, the step whose revision is in effect, and the paths that proxies have."""
        found = self.progress.readiness(ROUTE)
        paths = " ".join(e.match.path.value + "!" * e.is_closed for e in self.entries())
        return found.reason or "ok", found.active_revision and found.active_revision - 1, paths


@pytest.fixture
def transitions(monkeypatch):
    """Each phase and event that the planner looks up."""
    seen, after = [], lifecycle.after
    monkeypatch.setattr(lifecycle, "after", lambda *pair: seen.append(pair) or after(*pair))
    return seen


WAITS, NACKED = "BundleNotReady", "ProxyRefused"
HELD, PLACEHOLDER_HELD = "ready, waiting", "half waiting, waiting for more"
# The steps, the transition that the last one makes, and the summary then. `!` marks a closed path.
CASES = [
    ("ready", Phase.NEW, Event.READY, ("ok", 1, "/a")),
    ("waiting", Phase.NEW, Event.WAITING, (WAITS, None, "/a")),
    ("public, ready", Phase.SERVING, Event.READY, ("ok", 2, "/a")),
    ("ready, stop up", Phase.SERVING, Event.WAITING, (WAITS, 1, "/a")),
    (HELD, Phase.SERVING, Event.EDIT_WAITING, (WAITS, 1, "/a")),
    ("ready, nack", Phase.SERVING, Event.NACK, (NACKED, None, "/a!")),
    ("public, nack", Phase.SERVING, Event.NACK, (NACKED, None, "")),
    (f"{HELD}, start slow", Phase.HELD, Event.READY, ("ok", 2, "/a")),
    (f"{HELD}, stop up", Phase.HELD, Event.WAITING, (WAITS, 2, "/a")),
    (f"{HELD}, waiting for more", Phase.HELD, Event.EDIT_WAITING, (WAITS, 1, "/a")),
    ("public, waiting", Phase.HELD, Event.HOLD_UNSAFE, (WAITS, 2, "/a")),
    ("ready, protecting more", Phase.HELD, Event.HOLD_UNSAFE, (WAITS, 2, "/a /public/admin")),
    (f"{HELD}, nack", Phase.HELD, Event.NACK, (WAITS, 2, "/a")),
    ("ready, nack, ready", Phase.NACKED, Event.READY, ("ok", 2, "/a")),
    ("ready, nack, waiting", Phase.NACKED, Event.WAITING, (WAITS, 2, "/a")),
    ("ready, nack, again", Phase.NACKED, Event.SAME_OFFER, (NACKED, None, "/a!")),
    ("ready, nack, nack", Phase.NACKED, Event.NACK, (NACKED, None, "/a!")),
    ("waiting, start slow", Phase.PLACEHOLDER, Event.READY, ("ok", 1, "/a")),
    ("waiting, half waiting", Phase.PLACEHOLDER, Event.WAITING, (WAITS, None, "/a /b")),
    (PLACEHOLDER_HELD, Phase.PLACEHOLDER, Event.EDIT_WAITING, (WAITS, None, "/a /b")),
    ("waiting, nack", Phase.PLACEHOLDER, Event.NACK, (NACKED, None, "/a!")),
    (f"{PLACEHOLDER_HELD}, ready", Phase.PLACEHOLDER_HELD, Event.READY, ("ok", 3, "/a")),
    (f"{PLACEHOLDER_HELD}, waiting", Phase.PLACEHOLDER_HELD, Event.WAITING, (WAITS, None, "/a")),
    (
        f"{PLACEHOLDER_HELD}, again",
        Phase.PLACEHOLDER_HELD,
        Event.EDIT_WAITING,
        (WAITS, None, "/a /b"),
    ),
    (
        "half waiting, protecting more",
        Phase.PLACEHOLDER_HELD,
        Event.HOLD_UNSAFE,
        (WAITS, 2, "/a /public/admin"),
    ),
    (f"{PLACEHOLDER_HELD}, nack", Phase.PLACEHOLDER_HELD, Event.NACK, (WAITS, None, "/a /b")),
    ("waiting, nack, ready", Phase.PLACEHOLDER_NACKED, Event.READY, ("ok", 2, "/a")),
    ("waiting, nack, waiting", Phase.PLACEHOLDER_NACKED, Event.WAITING, (WAITS, None, "/a")),
    ("waiting, nack, again", Phase.PLACEHOLDER_NACKED, Event.SAME_OFFER, (NACKED, None, "/a!")),
    ("waiting, nack, nack", Phase.PLACEHOLDER_NACKED, Event.NACK, (NACKED, None, "/a!")),
]


@pytest.mark.parametrize(("steps", "phase", "event", "summary"), CASES, ids=[c[0] for c in CASES])
def test_a_transition(transitions, steps, phase, event, summary):
    rollout, (*earlier, last) = Rollout(), steps.split(", ")
    for step in earlier:
        rollout.take(step)
        rollout.summary()
    transitions.clear()
    rollout.take(last)
    assert (phase, event) in transitions
    assert rollout.summary() == summary


def test_every_transition_has_a_case():
    listed = {(phase, event) for phase, events in TRANSITIONS.items() for event in events}
    assert {(phase, event) for _, phase, event, _ in CASES} == listed


@pytest.mark.parametrize("steps", ["ready", "waiting", HELD, PLACEHOLDER_HELD, "ready, nack"])
def test_a_route_that_is_deleted_and_applied_again_is_new(steps):
    rollout = Rollout()
    for step in (*steps.split(", "), "delete"):
        rollout.take(step)
    assert (rollout.entries(), rollout.progress.readiness(ROUTE)) == ([], None)
    rollout.take("waiting")
    assert rollout.state.phase is Phase.PLACEHOLDER


def test_a_revision_is_in_effect_only_once_the_proxy_has_acked_it():
    rollout = Rollout()
    rollout.take("ready")
    rollout.progress.delivered(GATEWAY, AckStatus(acknowledged=0))
    assert rollout.summary() == ("AwaitingProxy", None, "/a")


@pytest.mark.parametrize("seed", range(10))
def test_no_order_of_steps_leaves_public_what_the_newest_revision_protects(seed):
    chooser, rollout, newest = random.Random(seed), Rollout(), None
    switches = [f"{verb} {name}" for verb in ("start", "stop") for name in ("up", "slow", "other")]
    for step in chooser.choices([*REVISIONS, *switches, "nack", "again", "delete"], k=200):
        rollout.take(step)
        newest = REVISIONS.get(step, None if step == "delete" else newest)
        protected = {e.match.path.value for e in rollout.entries() if e.rule.is_protected}
        public = {"/public/admin"} | {e.match.path.value for e in rollout.entries()}
        for one in newest or ():
            path = one["matches"][0]["path"]["value"]
            assert len(one["filters"]) == 1 or path not in public - protected, step
