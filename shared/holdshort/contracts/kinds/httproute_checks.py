"""Gateway API: the rules for an HTTPRoute that its field types cannot state."""

import re
from collections.abc import Iterator

from holdshort.contracts import durations
from holdshort.contracts.components import Component
from holdshort.contracts.kinds.base import Kind, Site
from holdshort.contracts.kinds.gateway import GROUP, VERSIONS
from holdshort.contracts.kinds.httproute import HTTPRoute, Match, Rule, Timeouts
from holdshort.contracts.problems import Problem, within

OUR_HEADERS = "x-holdshort-"

_PATH = re.compile(r"/(?:[-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*")
_NEVER_IN_A_NORMAL_PATH = re.compile(r"//|/\.\.?(?:/|\Z)|%2[fF]")


def _check_match(match: Match) -> Iterator[Problem]:
    if not _PATH.fullmatch(match.path.value):
        yield Problem(("path", "value"), "must begin with '/' and hold only URL path characters")
    elif found := _NEVER_IN_A_NORMAL_PATH.search(match.path.value):
        yield Problem(("path", "value"), f"cannot match: no normalised path holds {found[0]!r}")
    for field, names in (
        ("headers", [header.name.lower() for header in match.headers]),
        ("queryParams", [parameter.name for parameter in match.query_params]),
    ):
        for index, name in enumerate(names):
            if name in names[:index]:
                yield Problem((field, index, "name"), f"{name} is matched twice")
            elif field == "headers" and name.startswith(OUR_HEADERS):
                yield Problem((field, index, "name"), f"{OUR_HEADERS}* headers are reserved")


def _check_timeouts(timeouts: Timeouts) -> Iterator[Problem]:
    if timeouts.request and timeouts.backend_request:
        whole, part = map(durations.nanoseconds, (timeouts.request, timeouts.backend_request))
        if 0 < whole < part:
            yield Problem(("backendRequest",), "must not be longer than request")


def _check_rule(rule: Rule) -> Iterator[Problem]:
    for index, match in enumerate(rule.matches):
        yield from within(("matches", index), _check_match(match))
    for index, candidate in enumerate(rule.filters):
        if candidate.extension_ref is None:
            yield Problem(("filters", index, "extensionRef"), "is required for this type")
        elif index:
            yield Problem(("filters", index), "a rule takes one PolicyBundle")
    for index, ref in enumerate(rule.backend_refs):
        if ref.is_service and ref.port is None:
            yield Problem(("backendRefs", index, "port"), "is required for a Service")
    yield from within(("timeouts",), _check_timeouts(rule.timeouts))


def _check_route(route: HTTPRoute, site: Site) -> Iterator[Problem]:
    names: set[str | None] = set()
    for index, rule in enumerate(route.spec.rules):
        yield from within(("spec", "rules", index), _check_rule(rule))
        if rule.name and rule.name in names:
            yield Problem(("spec", "rules", index, "name"), "another rule has this name")
        names.add(rule.name)


HTTP_ROUTE = Kind("HTTPRoute", GROUP, VERSIONS, HTTPRoute, _check_route, Component.XDS)

KINDS = (HTTP_ROUTE,)
