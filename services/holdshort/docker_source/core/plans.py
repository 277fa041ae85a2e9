"""Groups containers into Services, and decides each one's endpoints and route."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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

    def succeeds(self, other: "Plan") -> bool:
        """Whether its route takes all the requests of the other's, and opens none."""
        is_same = bool(self.paths) and (self.hosts, self.paths) == (other.hosts, other.paths)
        return is_same and not self.fault and (bool(self.bundle) or other.bundle is None)


def route_key(service: Key) -> Key:
    return Key("httproute", service.namespace, service.name)


def make_plans(
    containers: Iterable[Container], reach: Reach, is_taken: Callable[[Key], bool]
) -> dict[Key, Plan]:
    """By Service. `is_taken` tells whether a resource exists and is another's."""
    claimed = _by_service(sorted(containers, key=lambda one: (one.created_at, one.name)))
    groups = _by_service(one for group in claimed.values() for one in _without_intruders(group))
    return {key: _plan(key, group, reach, is_taken) for key, group in groups.items()}


def _by_service(containers: Iterable[Container]) -> dict[Key, list[Container]]:
    groups = defaultdict(list)
    for container in containers:
        groups[container.labels.service].append(container)
    return groups


def _without_intruders(group: Sequence[Container]) -> Iterator[Container]:
    """Projects may share a Service. One that differs from the owner is moved to one of its own."""
    key = group[0].labels.service
    projects = [one.labels.project for one in group]
    owner = next((p for p in projects if p and labels.as_name(p) == key.namespace), projects[0])
    model = next(one for one in reversed(group) if one.labels.project == owner)
    for container in group:
        its = container.labels
        if its.project != owner and (fault := its.fault or _disagreement(model, container)):
            its = its._replace(
                service=Key(key.kind, key.namespace, labels.as_name(container.name)),
                requests=None if its.requests == model.labels.requests else its.requests,
                fault=f"{fault}; the Service {key.path} stays with {model.name}",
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
    hosts, path = newest.requests or ((), None)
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
    paths = (path,) if path else ()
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
    if one.labels.fault:
        return None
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
    paths = sorted({one.path for one, _ in routed if one.hosts == requests.hosts})
    return Plan(None, requests.hosts, tuple(paths), bundle, fault)


def _about(containers: Sequence[Container], why: Callable[[Container], str | None]) -> str:
    told = [f"the container {one.name} {why(one)}" for one in containers[:_MOST_NAMED]]
    more = len(containers) - len(told)
    return "; ".join(told) + (f"; and {more} more" if more else "")
