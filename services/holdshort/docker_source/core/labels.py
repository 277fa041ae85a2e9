"""Reads a container's labels.

Labels with a fault are still read as far as they can be, because the requests that they were meant
for have to be closed.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from holdshort.admission.validation import is_typo
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Name, NamespaceName
from holdshort.contracts.kinds.core import SERVICE
from holdshort.contracts.kinds.gateway_api.route_checks import check_match
from holdshort.contracts.routes.matches import MAX_PATH_LENGTH, Hostname, Match, PathMatch

DOMAIN = "holdshort.dev"
PROJECT = "com.docker.compose.project"
# A container with one of the others and no port is a mistake, which has to be seen to be reported.
WATCHED = tuple(f"{DOMAIN}/{name}" for name in ("port", "host", "path", "bundle"))

_COMPOSE_SERVICE = "com.docker.compose.service"
_MAX_HOSTS = 16


class Requests(NamedTuple):
    """What a route matches."""

    hosts: tuple[str, ...]  # none is any
    paths: tuple[str, ...]  # several only where they are guessed


class Labels(NamedTuple):
    service: Key
    project: str | None
    port: int | None
    requests: Requests | None
    bundle: str | None
    fault: str | None

    @property
    def terms(self) -> dict[str, object]:
        """What replicas must agree on, by label."""
        host, path = map(",".join, self.requests or ((), ()))
        values = {"port": self.port, "host": host, "path": path, "bundle": self.bundle}
        return {f"{DOMAIN}/{name}": value or None for name, value in values.items()}


def is_followed(labels: Mapping[str, str], projects: tuple[str, ...]) -> bool:
    """What `docker compose run` starts has its service's labels, and is no replica of it."""
    is_one_off = labels.get("com.docker.compose.oneoff") == "True"
    return not is_one_off and (not projects or labels.get(PROJECT) in projects)


def as_name(text: str) -> str:
    return re.sub("[^a-z0-9]", "-", text.lower()).strip("-")[:63].rstrip("-") or "unnamed"


def own_name(container: str) -> str:
    """Names a Service for one faulty container, whose fault must close no other's."""
    digest = hashlib.blake2b(container.encode(), digest_size=4).hexdigest()
    return f"{as_name(container)[:54]}-{digest}"


def read(container: str, labels: Mapping[str, str]) -> Labels:
    ours = {label: labels[label] for label in sorted(labels) if _is_meant_for_us(label)}
    # Where a label is there both rightly and wrongly spelt, the right one counts.
    meant = {_meant(label): ours[label] for label in sorted(ours, key=_KNOWN.__contains__)}
    valid = {name: meant[name] for name in _FORMS if name in meant and _FORMS[name][0](meant[name])}
    project = labels.get(PROJECT)
    namespace = valid.get("namespace") or as_name(project or "default")
    name = valid.get("service") or as_name(labels.get(_COMPOSE_SERVICE, container))
    if {"service", "namespace"} & (meant.keys() - valid.keys()):
        name = own_name(container)
    fault = next(_faults(ours), None)
    return Labels(
        SERVICE.key(namespace, name),
        project,
        int(valid["port"]) if "port" in valid else None,
        _requests(meant, valid),
        meant.get("bundle"),
        fault and f"the container {container} {fault}",
    )


def _conforms(value: str, annotation: Any) -> bool:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        return False
    return True


def _is_port(value: str) -> bool:
    return bool(re.fullmatch("[1-9][0-9]{0,4}", value)) and int(value) <= 65535


def _is_hosts(value: str) -> bool:
    hosts = value.lower().split(",")
    return len(hosts) <= _MAX_HOSTS and all(_conforms(host.strip(), Hostname) for host in hosts)


def _is_path(value: str) -> bool:
    """A route would take `*` and `,` literally, and so `/admin/*` would protect next to nothing."""
    problems = check_match(Match(PathMatch(value=value)))
    return not {*value} & {*"*,"} and len(value) <= MAX_PATH_LENGTH and not any(problems)


_NAME = (
    lambda value: _conforms(value, NamespaceName),
    "at most 63 lower-case letters, digits and '-'",
)
_FORMS: dict[str, tuple[Callable[[str], bool], str]] = {
    "port": (_is_port, "a port from 1 to 65535"),
    "service": _NAME,
    "namespace": _NAME,
    "host": (_is_hosts, f"up to {_MAX_HOSTS} host names without a port, separated by commas"),
    "path": (_is_path, "one normalised path prefix such as /api, without '*' or ','"),
    "bundle": (lambda value: _conforms(value, Name), "the name of a PolicyBundle"),
}
_KNOWN = {f"{DOMAIN}/{name}": name for name in _FORMS}


def _is_meant_for_us(label: str) -> bool:
    """`holdshort.bundle` and `holdshort.io/bundle` must not leave a route public either."""
    label = label.strip().lower()
    domain, _, name = label.replace("/", ".").rpartition(".")
    return label.startswith(f"{DOMAIN}/") or (name in _FORMS and is_typo(domain, DOMAIN))


def _meant(label: str) -> str | None:
    written = re.split("[./]", label.lower())[-1]
    return next((n for n in _FORMS if written.startswith(n) or is_typo(written, n)), None)


def _faults(ours: Mapping[str, str]) -> Iterator[str]:
    """Each finishes a sentence about the container."""
    for label, value in ours.items():
        if label not in _KNOWN:
            hint = f"; is it {DOMAIN}/{name}?" if (name := _meant(label)) else ""
            yield f"has the unknown label {label[:80]!r}{hint}"
        elif not (form := _FORMS[_KNOWN[label]])[0](value):
            yield f"has the label {label}={value[:80]!r}, which must be {form[1]}"
    given = set(map(_KNOWN.get, ours))
    if "port" not in given:
        yield f"lacks the label {DOMAIN}/port"
    if "bundle" in given and not given & {"host", "path"}:
        yield f"has the label {DOMAIN}/bundle, and no {DOMAIN}/host or {DOMAIN}/path to protect"


def _requests(meant: Mapping[str | None, str], valid: Mapping[str, str]) -> Requests | None:
    """A guess is never widened to any host, which would take other projects' requests."""
    words = _words(meant.get("host", "").lower())
    guesses = (re.sub(r"^[a-z]+://|\.?(?:[:/].*)?\Z", "", word) for word in words)
    hosts = tuple(sorted({host for host in guesses if _conforms(host, Hostname)}))[:_MAX_HOSTS]
    starts = sorted({*map(_start_of, _words(meant.get("path", "")))} - {"/"})[:_MAX_HOSTS]
    paths = (valid["path"],) if "path" in valid else tuple(starts)
    if hosts or (paths and "host" not in meant):
        return Requests(hosts, paths or ("/",))
    return None


def _words(value: str) -> list[str]:
    """A label in compose's list form keeps its quotes, and one value may be meant as several."""
    return re.split(r"""[\s,"']+""", value)


def _start_of(path: str) -> str:
    """The plain segments that a malformed path begins with."""
    start = re.sub(r"(?s)[^-\w/.].*", "", path.strip().removeprefix("^"), flags=re.ASCII)
    segments = (part.rstrip(".") for part in start[: MAX_PATH_LENGTH - 1].split("/"))
    return "/" + "/".join(filter(None, segments))
