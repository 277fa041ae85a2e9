"""Where the neighbour acts, on what scale, and how it publishes."""

import asyncio
import json
from typing import NamedTuple

from tests.support.documents import endpoints, route, service
from tests.support.user import key_of
from tests.support.waiting import eventually

NAMESPACE = "neighbour"
# Its own events may wait long behind each other. Only the other namespace's may not.
PATIENCE = 300
_BYTES_IN_FLIGHT = 8 * 1024 * 1024
_EVENTS_IN_FLIGHT = 128


class Sizes(NamedTuple):
    config_maps: int = 620
    config_map_bytes: int = 890_000
    bundles: int = 35
    comment_bytes: int = 520_000
    forms: int = 16
    queries: int = 256
    crowd: int = 2000  # the routes on the host of the held edit
    reports: int = 1800
    events: int = 10_000


class Scene(NamedTuple):
    """Plain data, so that it can be handed to another process."""

    nats_url: str
    gateway_port: int
    backend_ports: list
    sizes: Sizes

    def encode(self):
        return json.dumps(self)

    @classmethod
    def decode(cls, text):
        *where, sizes = json.loads(text)
        return cls(*where, Sizes(*sizes))

    def backend(self, name, namespace=NAMESPACE):
        return [service(name, namespace), endpoints(name, self.backend_ports[0], namespace)]


def own_route(name, *rules, host=None):
    return route(name, *rules, namespace=NAMESPACE, hostnames=[host or f"{name}.neighbour.example"])


def applying(documents):
    return ((key_of(one), json.dumps(one).encode()) for one in documents)


def deleting(documents):
    return ((key_of(one), b'{"deleted": true}') for one in documents)


def windows(messages):
    """As many (subject, body) at a time as a fast client keeps in flight."""
    window, size = [], 0
    for message in messages:
        window.append(message)
        size += len(message[1])
        if size >= _BYTES_IN_FLIGHT or len(window) == _EVENTS_IN_FLIGHT:
            yield window
            window, size = [], 0
    if window:
        yield window


async def publish(user, events):
    """Insists until the log has taken each (key, body). Returns the revisions by key."""

    async def insist(key, body):
        ack = await eventually(
            lambda: user.request(f"holdshort.apply.{key}", body),
            lambda ack: ack and "error" not in ack,
            seconds=PATIENCE,
        )
        return key, ack["seq"]

    revisions = {}
    for window in windows(events):
        revisions |= await asyncio.gather(*(insist(*event) for event in window))
    return revisions


async def verdicts(user, revisions, accept=lambda verdict: True):
    """Waits until each resource's verdict is on that revision and is accepted. Returns them."""

    def is_there(verdict, revision):
        return verdict and (verdict["revision"] or 0) >= revision and accept(verdict)

    return [
        await eventually(
            lambda key=key: user.verdict(key),
            lambda verdict, revision=revision: is_there(verdict, revision),
            seconds=PATIENCE,
        )
        for key, revision in revisions.items()
    ]


async def establish(user, documents):
    revisions = await publish(user, applying(documents))
    await verdicts(user, revisions, lambda verdict: verdict["state"] == "ok")


async def remove(user, documents):
    for key in await publish(user, deleting(documents)):
        await eventually(lambda key=key: user.verdict(key), _is_gone, seconds=PATIENCE)


def _is_gone(verdict):
    return verdict and verdict["state"] == "gone"
