"""Groups containers into Services, and decides each one's endpoints and route."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from holdshort.contracts.health import State
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.docker_source import DockerSourceReason
from holdshort.docker_source.core import labels
from holdshort.docker_source.core.addresses import Reach
from holdshort.docker_source.core.containers import Container

_MOST_NAMED = 3


class Notice(NamedTuple):
    """Why containers are not endpoints."""

    state: State
    reason: DockerSourceReason
    message: str


class Plan(NamedTuple):
    """With a `fault`, the Service has no endpoints and the route's requests are closed."""

    port: int | None
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # with none, there is no route
    bundle: str | None = None
    fault: str | None = None
    addresses: tuple[str, ...] = ()
    is_complete: bool = True  # whether every container could be read
    notice: Notice | None = None
    owner: Container | None = None  # the newest of the project that the Service belongs to

    def succeeds(self, other: "Plan") -> bool:
        """Whether its route takes all the requests of the other's, and opens none."""
        is_same = bool(self.paths) and (self.hosts, self.paths) == (other.hosts, other.paths)
        return is_same and not self.fault and (bool(self.bundle) or other.bundle is None)


def route_key(service: Key) -> Key:
    return Key("httproute", service.namespace, service.name)


def make_plans(
    containers: Iterable[Container],
    reach: Reach,
    is_taken: Callable[[Key], bool],
    earlier: Mapping[Key, Plan],
) -> dict[Key, Plan]:
    """By Service. `is_taken` tells whether a resource exists and is another's.

    `earlier` has the last plans, lingering ones included, so that a Service keeps its owner.
    """
    former = {key: plan.owner for key, plan in earlier.items()}
    admitted: list[Container] = []
    by_age = sorted(containers, key=lambda one: (one.created_at, one.name))
    for key, group in _by_service(by_age).items():
        admitted += _without_intruders(group, _owner(group, former.get(key)))
    plans = {}
    for key, group in _by_service(admitted).items():
        owner = _owner(group, former.get(key))
        if owner not in group:  # it has left the Service to projects that agreed with it
            owner = _owner(group, None)
        plans[key] = _plan(key, group, reach, is_taken)._replace(owner=owner)
    return plans


def _by_service(containers: Iterable[Container]) -> dict[Key, list[Container]]:
    groups = defaultdict(list)
    for container in containers:
        groups[container.labels.service].append(container)
    return groups


def _owner(group: Sequence[Container], former: Container | None) -> Container:
    """Of the project that the namespace is named for, or else the former's, or the oldest's."""
    namespace = group[0].labels.service.namespace
    namesakes = (one for one in group if labels.as_name(one.labels.project or "") == namespace)
    first = next(namesakes, former or group[0])
    return next((one for one in group[::-1] if one.labels.project == first.labels.project), first)


def _without_intruders(group: Sequence[Container], owner: Container) -> Iterator[Container]:
    """Projects may share a Service. One that differs from the owner is moved to one of its own."""
    key = owner.labels.service
    for container in group:
        its = container.labels
        is_guest = its.project != owner.labels.project
        if is_guest and (fault := its.fault or _disagreement(owner, container)):
            its = its._replace(
                service=Key(key.kind, key.namespace, labels.own_name(container.name)),
                requests=None if its.requests == owner.labels.requests else its.requests,
                fault=f"{fault}; the Service {key.path} stays with {owner.name}",
            )
        yield container._replace(labels=its)


def _plan(
    key: Key, group: Sequence[Container], reach: Reach, is_taken: Callable[[Key], bool]
) -> Plan:
    # The newest keeps the route while none runs. Older ones that have stopped are left-overs.
    replicas = [one for one in group if one.is_up or one is group[-1]]
    if fault := next(filter(None, _faults(key, replicas, is_taken)), None):
        return _closed(replicas, fault)
    newest = group[-1].labels
    hosts, paths = newest.requests or ((), ())
    found = {one: reach.address_of(one) for one in replicas if not one.why_not_ready}
    addresses = tuple(sorted(set(filter(None, found.values()))))
    notice = None
    if unreached := [one for one, address in found.items() if not address]:
        state = State.WARN if addresses else State.NOT_READY
        message = _about(unreached, reach.why_no_address)
        notice = Notice(state, DockerSourceReason.NO_ADDRESS, message)
    elif not addresses:
        message = _about(replicas, lambda one: one.why_not_ready)
        notice = Notice(State.NOT_READY, DockerSourceReason.NO_READY_CONTAINER, message)
    is_complete = all(one.is_read for one in replicas)
    return Plan(newest.port, hosts, paths, newest.bundle, None, addresses, is_complete, notice)


def _faults(
    key: Key, replicas: Sequence[Container], is_taken: Callable[[Key], bool]
) -> Iterator[str | None]:
    *others, newest = replicas
    yield from (one.labels.fault for one in reversed(replicas))
    yield from (_disagreement(one, newest) for one in others)
    remedy = f"is not the docker-source's; delete it, or set the label {labels.DOMAIN}/service"
    # Its route would expose another's backends, and its endpoints would join them.
    if is_taken(key):
        yield f"the container {newest.name} names the Service {key.path}, which {remedy}"
    # That route would lead to it without the check that its label asks for.
    if newest.labels.bundle and is_taken(route_key(key)):
        yield f"the container {newest.name} protects the HTTPRoute {key.path}, which {remedy}"


def _disagreement(one: Container, other: Container) -> str | None:
    theirs = other.labels.terms
    for label, value in one.labels.terms.items():
        if value != theirs[label]:
            values = " and ".join(str(each or "none")[:80] for each in (value, theirs[label]))
            return (
                f"the containers {one.name} and {other.name} differ in the label {label}: {values}"
            )
    return None


def _closed(replicas: Sequence[Container], fault: str) -> Plan:
    """A route has one list of hosts, so it closes those of the newest container with a bundle."""
    routed = [(one.labels.requests, one.labels.bundle) for one in replicas if one.labels.requests]
    if not routed:
        return Plan(None, fault=fault)
    requests, bundle = max(reversed(routed), key=lambda one: one[1] is not None)
    paths = sorted({path for one, _ in routed if one.hosts == requests.hosts for path in one.paths})
    return Plan(None, requests.hosts, tuple(paths), bundle, fault)


def _about(containers: Sequence[Container], why: Callable[[Container], str | None]) -> str:
    told = [f"the container {one.name} {why(one)}" for one in containers[:_MOST_NAMED]]
    more = len(containers) - len(told)
    return "; ".join(told) + (f"; and {more} more" if more else "")
