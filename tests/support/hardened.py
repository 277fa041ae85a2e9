"""A `Stack` with the credentials, and the NATS configuration, of the hardened overlay."""

import asyncio
import contextlib
import json
from pathlib import Path

import nats

from holdshort.cli.credentials import keyring
from holdshort.contracts.identities import Identity, Role
from holdshort.runtime.credentials import Credentials
from holdshort.runtime.programs import ENVOY, NATS
from holdshort.runtime.settings import CommonSettings
from tests.support.cluster import NODES
from tests.support.commands import holdshort
from tests.support.envoy import Envoy
from tests.support.ports import accepts, free_port
from tests.support.stack import Stack
from tests.support.user import User
from tests.support.waiting import eventually

OVERLAY = Path(__file__).parents[2] / "deploy/hardened"
OPERATOR = "operator-admin"


def make_keyring(path, *labels):
    """What `credentials init` makes, and the holders that labels like `plugin-cache` name."""
    keyring.create(path, keyring.Installation("holdshort"), CommonSettings().default_gateway, 1)
    with keyring.opened(path) as held:
        for label in labels:
            role = next(role for role in Role if label.startswith(f"{role}-"))
            held.add(Identity(role, label.removeprefix(f"{role}-")), 1)
    return path


class Hardened(Stack):
    def __init__(self, folder, *labels):
        super().__init__(folder)
        self.keyring = make_keyring(folder / "keyring", *labels)
        self.token_file = self.keyring / "service-health-aggregator/token"
        (folder / "credentials").symlink_to(self.keyring / "bus-nats")

    def tls(self, holder):
        return Credentials.read(self.keyring / holder).for_client()

    async def start_nats(self):
        file = self.configure("nats", f"127.0.0.1:{self.nats_port}")
        self.spawn("nats", [NATS.require(), "--config", file])
        await eventually(lambda: accepts(self.nats_port))

    def configure(self, node, address):
        """Writes the overlay's file, with this node's addresses and folders for a container's."""
        here = {
            "0.0.0.0:4222": address,
            "127.0.0.1:8222": self.address(node),
            "/data": self.folder / node,
        }
        return self.adapt("nats.conf", f"{node}.conf", here)

    def adapt(self, source, target, replacements):
        text = (OVERLAY / source).read_text()
        for in_container, here in (replacements | {"/etc/nats": self.folder}).items():
            assert in_container in text
            text = text.replace(in_container, str(here))
        (self.folder / target).write_text(text)
        return self.folder / target

    async def restart_nats(self):
        await self.stop("nats")
        await self.start_nats()

    def launch(self, component, **settings):
        own = {"credentials": self.keyring / f"service-{component}", "token_file": self.token_file}
        return super().launch(component, **own | settings)

    async def command(self, holder, *arguments, **options):
        variables = {"HOLDSHORT_CREDENTIALS": str(self.keyring / holder)}
        return await holdshort(*arguments, bus=self.nats_url, env=variables, **options)

    async def envoy(self, holder, *proxy, xds="xds"):
        """Launches an Envoy with the bootstrap that the command prints."""
        envoy = Envoy(self, f"envoy-{len(self.processes)}", free_port())
        printed = await holdshort(
            *("bootstrap", *proxy, "--xds", self.address(xds, "grpc")),
            *("--admin-port", envoy.admin_port, "--credentials", self.keyring / holder),
        )
        path = self.folder / f"{envoy.name}.json"
        path.write_text(json.dumps(printed.json()))
        options = "--disable-hot-restart --concurrency 1 -l warn"
        self.spawn(envoy.name, [ENVOY.require(), "-c", path, *options.split()])
        return envoy

    def user(self, holder=OPERATOR):
        return plain_client(self.nats_url, self.keyring / holder)


class HardenedCluster(Hardened):
    def __init__(self, folder, *labels):
        super().__init__(folder, *labels)
        self.nats_url = ",".join(f"nats://{self.address(node, 'clients')}" for node in NODES)

    def launch(self, component, **settings):
        return super().launch(component, stream_replicas=len(NODES), **settings)

    async def start_nats(self):
        routes = {
            f"{name}:6222": self.address(node, "routes").replace("127.0.0.1", "localhost")
            for name, node in zip(("nats", "nats-2", "nats-3"), NODES, strict=True)
        }
        for node in NODES:
            own = {
                "nats-server.conf": self.configure(node, self.address(node, "clients")).name,
                "0.0.0.0:6222": self.address(node, "routes"),
                "$NODE": node,
            }
            file = self.adapt("cluster.conf", f"{node}-cluster.conf", own | routes)
            self.spawn(node, [NATS.require(), "--config", file])
        for node in NODES:
            await eventually(lambda n=node: self.probe(n, "/healthz"), lambda a: a and a[0] == 200)


class Holder(User):
    """A plain NATS client with a certificate. It knows when the server denies it something."""

    def __init__(self):
        super().__init__(nats.NATS())
        self.errors = []

    async def is_denied(self, operation, subject):
        """`operation` is `publish` or `subscribe`."""
        before = len(self.errors)
        await getattr(self.nats, operation)(subject)
        for _ in range(2):  # nats-py can send a first ping ahead of what it has buffered
            await self.nats.flush()
        return any("permissions violation" in str(error) for error in self.errors[before:])


@contextlib.asynccontextmanager
async def plain_client(url, folder):
    async def note(error):
        holder.errors.append(error)

    holder, credentials = Holder(), Credentials.read(folder)
    async with asyncio.timeout(20):
        await holder.nats.connect(
            url.split(","),
            tls=credentials.for_client(),
            inbox_prefix=credentials.identity.inbox,
            error_cb=note,
            reconnect_time_wait=0.05,
            max_reconnect_attempts=-1,
        )
    try:
        yield holder
    finally:
        await holder.close()
