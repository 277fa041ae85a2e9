"""Writes the store that later versions must still open: `python -m tests.support.kept_store`.

Run it once for each new format, on the oldest nats-server that is supported. Keep the earlier ones.
"""

import asyncio
import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from holdshort.contracts import streams
from holdshort.contracts.components import Component
from holdshort.loader import cache
from tests.support.bindings import binding, deployment
from tests.support.bundles import only, tarball
from tests.support.documents import bundle, endpoints, route, rule, secret, service
from tests.support.envoy import Envoy, echo_backend
from tests.support.kuma import timeout, to_service
from tests.support.stack import Stack
from tests.support.user import User, key_of

FOLDER = Path(__file__).parents[1] / "integration" / "stored"
CURRENT = FOLDER / f"streams-{streams.FORMAT_VERSION}-cache-{cache.FORMAT_VERSION}.tar.gz"

SOUND = (
    service("web"),
    route("catalog", rule("/catalog")),
    route("orders", rule("/orders", bundle="orders")),
    timeout("web", "shop", to_service("web"), "1s"),
    secret("db", type="postgresql", password="only-an-example"),
    deployment("web"),
    binding("db"),
)
BUNDLE = bundle("orders", path="orders.tar.gz")  # its source is not kept, only the cached copy
REJECTED = route("catalog", rule("/catalog", misspelt=True))
HELD = route("cart", rule("/cart", bundle="absent"))
BEFORE_HELD = route("cart", rule("/cart", bundle="orders"))
DELETED = route("old", rule("/old"))
SOURCED = route("sourced", rule("/sourced"))  # from format 3
UNREAD = route("late", rule("/late"))  # still in the log


async def start_services(stack, *components):
    await stack.start(*components, cache_dir="bundles", bundle_root=stack.folder)


async def fill(stack):
    await stack.start_nats()
    (stack.folder / "orders.tar.gz").write_bytes(tarball(only("ada")))
    await start_services(stack, *Component)
    await Envoy.start(stack)
    user = await User.connect(stack.nats_url)
    async with echo_backend() as backend:
        documents = (*SOUND, BUNDLE, BEFORE_HELD, DELETED)
        await user.apply(*documents, place := endpoints("web", backend.port))
        origin = {"Holdshort-Source": "consul", "Holdshort-Source-Created": "1700000000"}
        await user.publish(key_of(SOURCED), json.dumps(SOURCED).encode(), origin)
        for document in (*documents, SOURCED):
            await user.verdict_becomes(document, state="ok")
        for document in (REJECTED, HELD):
            revision = await user.apply(document)
            await user.verdict_becomes(document, state="warn", revision=revision)
        for name in ("xds", "envoy"):  # or xds would release the held edit of a broken route
            await stack.stop(name)
        for document in (DELETED, place):
            await user.delete(document)
        await user.verdict_becomes(place, state="gone")
    for component in Component:
        await stack.stop(component)
    await user.apply(UNREAD)
    await user.close()
    await stack.stop("nats")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    if CURRENT.exists():
        sys.exit(f"{CURRENT.name} exists; a kept store is never written again")
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Stack(Path(name))) as stack:
        asyncio.run(fill(stack))
        with tarfile.open(CURRENT, "x:gz") as archive:
            for part in ("nats", "bundles"):
                archive.add(stack.folder / part, part, filter=anonymous)
