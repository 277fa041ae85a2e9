"""Random changes. They follow from the seed alone, whatever the system does with them."""

import itertools
import json

from tests.chaos.model import LOBBY, USERS, VAULT
from tests.chaos.resources import (
    Batch,
    Binding,
    Bundle,
    Deletion,
    Endpoints,
    Invalid,
    Note,
    Route,
    Secret,
    Service,
    Timeout,
    Workload,
)
from tests.support import documents

BACKENDS = ("red", "green", "blue")
WORKLOADS = ("front", "back")
NAMES = {
    Route: tuple(f"{sort}-{n}" for sort in ("public", "guarded", "either") for n in range(4)),
    Endpoints: ("web", "api"),
    Timeout: ("web", "api"),
    Bundle: ("staff", "partners", "guests"),
    Secret: ("old", "new"),
    Binding: ("db", "queue"),
    Note: tuple(f"note-{n}" for n in range(20)),
}
_WEIGHTS = {Route: 8, Endpoints: 2, Timeout: 2, Bundle: 2, Secret: 2, Binding: 2, Note: 2}


class Changes:
    def __init__(self, random):
        self._random = random
        self._serials = itertools.count(1)
        self._deleted = {}
        self._keeper, self._heir = f"{VAULT}-a", f"{VAULT}-b"

    def opening(self):
        """Every resource, working. The lobby takes any request that no other route does."""
        return [
            *(Service(name) for name in (LOBBY, *NAMES[Endpoints])),
            *(Workload(name) for name in WORKLOADS),
            Endpoints(LOBBY, LOBBY),
            *(self._make(kind, name) for kind in reversed(NAMES) for name in NAMES[kind]),
            self._keeping(self._keeper),
            Route(LOBBY, 0, service=LOBBY, path="/"),
        ]

    def some(self, count):
        # What many routes need comes back soon, or most of them would be broken most of the time.
        returning = [self._make(*one) for one in self._deleted.values() if one[0] is not Route]
        for resource in returning:
            del self._deleted[resource.key]
        return returning + [
            self._batch() if self._random.random() < 0.1 else self._one() for _ in range(count)
        ]

    def closing(self):
        """A good revision of everything, after which nothing has cause to be other than ok."""
        self._deleted.clear()
        return [Deletion(Route.key_of(self._heir)), *self.opening()]

    def _batch(self):
        """Hands the vault to the other route, in the order that would leave it open the longest."""
        others = [self._make(Route, name) for name in self._random.sample(NAMES[Route], 2)]
        events = Deletion(Route.key_of(self._keeper)), *others, self._keeping(self._heir)
        if not (is_short := self._random.random() < 0.3):
            self._keeper, self._heir = self._heir, self._keeper
            for route in others:
                self._deleted.pop(route.key, None)
        return Batch(f"batch-{next(self._serials)}", events, is_short)

    def _keeping(self, name):
        serial, bundle = next(self._serials), NAMES[Bundle][0]
        return Route(name, serial, service=LOBBY, bundle=bundle, path=f"/{VAULT}")

    def _one(self):
        (kind,) = self._random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        name = self._random.choice(NAMES[kind])
        key, luck = kind.key_of(name), self._random.random()
        if luck < 0.1:
            self._deleted[key] = kind, name
            return Deletion(key)
        if luck < 0.2:
            body = self._random.choice([b"", b'{"spec": [', misspelt := _misspelt_route(name)])
            return Invalid(key, body, closes=kind is Route and body == misspelt)
        if luck < 0.3 and kind is Route and key in self._deleted:
            return Invalid(key, _misspelt_route(name), closes=True)
        self._deleted.pop(key, None)
        return self._make(kind, name)

    def _make(self, kind, name):
        pick, serial = self._random.choice, next(self._serials)
        if kind is Route:
            guarded = name.startswith("guarded") or (name.startswith("either") and pick((0, 1)))
            backend = pick(NAMES[Endpoints] * 2 + NAMES[Binding])
            return Route(
                name,
                serial,
                **{"binding" if backend in NAMES[Binding] else "service": backend},
                bundle=pick(NAMES[Bundle]) if guarded else None,
                any_host=pick((True, False)),
            )
        fields = {
            Endpoints: (pick(BACKENDS),),
            Timeout: (self._random.randrange(20, 60),),
            Bundle: (pick(USERS[:-1]), pick((True, False))),
            Secret: (pick(BACKENDS), f"password-{serial}"),
            Binding: (pick(NAMES[Secret]), pick(WORKLOADS)),
            Note: (str(serial),),
        }
        return kind(name, *fields[kind])


def _misspelt_route(name):
    """Were it taken, the route would be open."""
    rule = documents.rule(f"/{name}", bundle=NAMES[Bundle][0])
    rule["filter"] = rule.pop("filters")
    return json.dumps(documents.route(name, rule)).encode()
