"""The dashboard's queries: a page of resources, and one resource's dependency chain."""

import heapq
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from holdshort.contracts.health import SEVERITY, ResourceVerdict, Role, State
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core.causes import Evaluation, Lookup, evaluate
from holdshort.health_aggregator.core.resources import ResourceRecord, Resources, Transition
from holdshort.health_aggregator.core.view import resource_verdict

PAGE_SIZE = 100
MAX_LINKS = 60
MAX_TRANSITIONS_SHOWN = 20

_CAUSAL = {Role.WAITS, Role.NEEDS}


class Row(Struct, frozen=True):
    key: str
    verdict: ResourceVerdict


class Page(Struct, frozen=True):
    total: int
    offset: int
    size: int
    rows: list[Row]


class ChainNode(Struct):
    """A resource or component in a chain, and its dependencies."""

    key: str
    verdict: ResourceVerdict
    role: Role | None  # how its parent depends on it
    broken: bool = False  # it is on the path to the root cause
    at_fault: bool = False
    links: list["ChainNode"] = []
    left_out: int = 0


class Detail(Struct, frozen=True):
    chain: ChainNode
    transitions: list[ResourceVerdict]  # newest first


def page(resources: Resources, search: str, state: str, offset: int) -> Page:
    """The worst first, and then by namespace. Each term is in the kind, path or source."""
    terms = search.lower().split()
    found = [
        record
        for key, record in resources.records.items()
        if record.evaluation
        and state in ("", record.evaluation.status.state)
        and (not terms or _has_all(key, record.evaluation, terms))
    ]
    offset = max(0, min(offset, (len(found) - 1) // PAGE_SIZE * PAGE_SIZE))
    first = heapq.nsmallest(offset + PAGE_SIZE, found, key=_place)
    rows = [
        Row(str(r.key), resource_verdict(Transition(r.key, r.evaluation, r.since)))
        for r in first[offset:]
        if r.evaluation
    ]
    return Page(len(found), offset, PAGE_SIZE, rows)


def _place(record: ResourceRecord) -> tuple[int, str, str, str]:
    key, severity = record.key, SEVERITY[record.evaluation.status.state] if record.evaluation else 0
    return -severity, key.namespace, key.kind, key.name


def _has_all(key: Key, evaluation: Evaluation, terms: list[str]) -> bool:
    text = f"{evaluation.kind} {key.path} {evaluation.source or ''}".lower()
    return all(term in text for term in terms)


def detail(resources: Resources, key: Key, now: float) -> Detail:
    own = [one for one in reversed(resources.transitions) if one.key == key]
    transitions = [resource_verdict(one) for one in own[:MAX_TRANSITIONS_SHOWN]]
    return Detail(_chain(resources, key, now), transitions)


def _chain(resources: Resources, start: Key, now: float) -> ChainNode:
    find = resources.lookup()
    current = resources.current(start, now)
    root = current.evaluation.root or start
    links = {start: ChainNode(str(start), resource_verdict(current), None)}

    def attach(parent: Key, key: Key, role: Role) -> None:
        verdict = resource_verdict(Transition(key, evaluate(key, find), now))
        links[key] = ChainNode(str(key), verdict, role)
        links[parent].links.append(links[key])

    # The path to the root cause is drawn first, so that the limit never cuts it off.
    above = {key: (parent, role) for parent, key, role in _edges(start, find, _CAUSAL)}
    if root != start:  # a target, for one, is a cause that no such edge leads to
        above.setdefault(root, (start, Role.WAITS))
    path = [root]
    while path[-1] in above:
        path.append(above[path[-1]][0])
    for key in reversed(path[:-1][-MAX_LINKS:]):
        attach(above[key][0], key, above[key][1])
        links[key].broken = True
    if root in links:
        node, status, cause = links[root], current.evaluation.status, current.evaluation.cause
        node.at_fault = status.state is not State.OK
        if cause and cause.reason != node.verdict.reason:  # only those that use it see the fault
            fault = {"reason": cause.reason, "message": cause.message, "ready": status.ready}
            node.verdict = replace(node.verdict, state=status.state, **fault)

    for parent, key, role in _edges(start, find, set(Role)):
        if parent in links and key not in links:
            if len(links) < MAX_LINKS:
                attach(parent, key, role)
            else:
                links[parent].left_out += 1
    return links[start]


def _edges(start: Key, find: Lookup, roles: set[Role]) -> Iterator[tuple[Key, Key, Role]]:
    """Breadth first, reaching each resource once."""
    reached, seen = [start], {start}
    for parent in reached:
        for dependency in find(parent).depends_on:
            if dependency.role in roles and dependency.key not in seen:
                seen.add(dependency.key)
                reached.append(dependency.key)
                yield parent, dependency.key, dependency.role
