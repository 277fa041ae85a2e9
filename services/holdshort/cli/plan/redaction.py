"""What a publisher's plan shows of traffic: its own routes, and the names of those that win."""

from msgspec.structs import replace

from holdshort.cli.common import traffic
from holdshort.cli.common.routing import Outcome, Routing
from holdshort.cli.common.traffic import Finding, Traffic
from holdshort.contracts.health import Condition
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.catalog import display_name
from holdshort.contracts.visibility import HIDDEN, is_visible
from holdshort.xds.api import RouteEntry, describe

_UNNAMED = Outcome(HIDDEN, HIDDEN, HIDDEN, HIDDEN, (HIDDEN,))


def compare(before: Routing, after: Routing, namespace: str | None) -> Traffic:
    if namespace is None:
        return traffic.compare(before, after)
    moved = traffic.compare(before, after, lambda found: _redact(found, before, after, namespace))
    moved.shadowed = [one for one in moved.shadowed if one.route.startswith(f"{namespace}/")]
    return moved


def name(route: Key, namespace: str | None) -> tuple[str, str]:
    """Its kind and its path."""
    return (
        (display_name(route.kind), route.path) if is_visible(route, namespace) else (HIDDEN, HIDDEN)
    )


def not_enforced(condition: Condition, namespace: str | None) -> str:
    if condition.cause is None or is_visible(condition.cause, namespace):
        return condition.message
    return "nothing carries out a policy of another namespace, which is meant for what it uses"


def _redact(found: Finding, before: Routing, after: Routing, namespace: str) -> Finding | None:
    def own(entry: RouteEntry | None) -> RouteEntry | None:
        return entry if entry and is_visible(entry.route, namespace) else None

    shift, (was, now) = found.shift, map(own, found.winners)
    if shift.before and not was:
        shift = replace(shift, before=_UNNAMED)
    if shift.after and not now:
        winner = replace(_UNNAMED, route=shift.after.route, kind=shift.after.kind)
        shift = replace(shift, after=winner if was else _UNNAMED)
    found = found._replace(shift=shift, winners=(was, now))

    homes = [
        routing.home(entry.route, found.at, found.host)
        for entry, routing in ((was, before), (now, after))
        if entry
    ]
    if not homes:
        # An edit of a Gateway can move requests between the routes of others.
        gateway = shift.gateway if is_visible(found.at.gateway, namespace) else HIDDEN
        vague = replace(shift, gateway=gateway, request="some requests")
        return found._replace(shift=vague) if shift.unprotected else None
    if found.host in homes and all(own(entry) is entry for entry in found.sources):
        return found
    # The request would spell out another namespace's hostname or match.
    host = max(homes, key=len)
    origin = after.origin(found.at, host) or before.origin(found.at, host)
    matches = dict.fromkeys(describe(entry.match) for entry in (was, now) if entry)
    vague = replace(shift, request=f"{origin}: some that match {' and '.join(matches)}")
    return found._replace(shift=vague, is_example=False)
