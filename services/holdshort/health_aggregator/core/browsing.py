"""What the dashboard shows of resources: a page of them, and one with its chain."""

import heapq
from collections.abc import Iterator

from msgspec import Struct

from holdshort.contracts.health import ResourceVerdict, Role, State
from holdshort.contracts.keys import Key
from holdshort.health_aggregator.core.causes import Lookup, judge
from holdshort.health_aggregator.core.resources import Resources, Transition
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


class Link(Struct):
    """A resource or component in a chain, and what hangs from it."""

    key: str
    verdict: ResourceVerdict
    role: Role | None  # what it means to the link above
    broken: bool = False  # the trouble comes this way
    at_fault: bool = False
    links: list["Link"] = []
    left_out: int = 0


class Detail(Struct, frozen=True):
    chain: Link
    transitions: list[ResourceVerdict]  # newest first


def page(resources: Resources, search: str, state: str, offset: int) -> Page:
    """In the order of namespaces. `search` is words, each found in `kind namespace/name`."""
    words = search.lower().split()
    found = [
        record
        for key, record in resources.records.items()
        if record.judgement
        and state in ("", record.judgement.status.state)
        and (not words or _has_all(f"{record.judgement.kind} {key.path}".lower(), words))
    ]
    offset = max(0, min(offset, (len(found) - 1) // PAGE_SIZE * PAGE_SIZE))
    first = heapq.nsmallest(
        offset + PAGE_SIZE, found, key=lambda r: (r.key.namespace, r.key.kind, r.key.name)
    )
    rows = [
        Row(str(r.key), resource_verdict(Transition(r.key, r.judgement, r.since)))
        for r in first[offset:]
        if r.judgement
    ]
    return Page(len(found), offset, PAGE_SIZE, rows)


def _has_all(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


def detail(resources: Resources, key: Key, now: float) -> Detail:
    own = [one for one in reversed(resources.transitions) if one.key == key]
    transitions = [resource_verdict(one) for one in own[:MAX_TRANSITIONS_SHOWN]]
    return Detail(_chain(resources, key, now), transitions)


def _chain(resources: Resources, start: Key, now: float) -> Link:
    find = resources.lookup()
    current = resources.current(start, now)
    root = current.judgement.root or start
    links = {start: Link(str(start), resource_verdict(current), None)}

    def hang(parent: Key, key: Key, role: Role) -> None:
        verdict = resource_verdict(Transition(key, judge(key, find), now))
        links[key] = Link(str(key), verdict, role)
        links[parent].links.append(links[key])

    # The way to the root cause is drawn first, so that the limit never cuts it off.
    above = {key: (parent, role) for parent, key, role in _edges(start, find, _CAUSAL)}
    way = [root]
    while way[-1] in above:
        way.append(above[way[-1]][0])
    for key in reversed(way[:-1][-MAX_LINKS:]):
        hang(above[key][0], key, above[key][1])
        links[key].broken = True
    if root in links:
        links[root].at_fault = current.judgement.status.state is not State.OK

    for parent, key, role in _edges(start, find, set(Role)):
        if parent in links and key not in links:
            if len(links) < MAX_LINKS:
                hang(parent, key, role)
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
