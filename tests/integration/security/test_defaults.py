"""What holds with no credentials. Above all, nothing listens beyond loopback."""

import ipaddress

import msgspec
import psutil
import pytest
import yaml

from holdshort.cli.common.components import settings_type
from holdshort.contracts.components import Component
from holdshort.runtime.settings import Address
from tests.e2e.stacks import ROOT, Up
from tests.support.bundles import ALLOW
from tests.support.documents import bundle, gateway, listener
from tests.support.ports import free_port
from tests.support.user import User
from tests.support.waiting import eventually


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize("component", Component)
def test_each_default_address_is_on_loopback(component):
    defaults = [field.default for field in msgspec.structs.fields(settings_type(component))]
    assert {default.host for default in defaults if isinstance(default, Address)} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "file",
    [ROOT / "docker-compose.yml", *ROOT.glob("deploy/*/*.yml")],
    ids=lambda file: str(file.relative_to(ROOT)),
)
def test_compose_publishes_on_loopback(file):
    """But for the overlay whose one purpose is to publish Envoy's ports 80 and 443."""
    services = yaml.load(file.read_text(), yaml.BaseLoader)["services"]
    public = [
        (name, port.rpartition(":")[2])
        for name, service in services.items()
        for port in service.get("ports", ())
        if not port.startswith("127.0.0.1:")
    ]
    assert public == ([("envoy", "80"), ("envoy", "443")] if file.name == "public.yml" else [])
    assert all(service.get("network_mode") != "host" for service in services.values())


async def test_every_socket_that_up_listens_on_is_on_loopback(tmp_path):
    port = free_port()
    async with Up(tmp_path) as up:
        user = await User.connect(up.nats_url)
        for document in (
            bundle("orders", files={"policy.rego": ALLOW}, preload=True),
            gateway("gateway", listener(port), namespace="default"),
        ):
            await user.verdict_becomes(document, active_revision=await user.apply(document))
            await user.verdict_becomes(document, state="ok")
        await user.close()

        family = psutil.Process(up.child.process.pid).children(recursive=True)
        sockets = [socket for process in family for socket in process.net_connections("tcp")]
        listening = {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert port in {address.port for address in listening}
    assert len(listening) > len(Component)
    assert [address for address in listening if not is_loopback(address.ip)] == []


async def test_a_service_stores_no_answer_for_whoever_asks(stack, user):
    await stack.start("health-aggregator")
    await user.nats.publish("holdshort.query.health.overall", reply="holdshort.report.loader.a")
    await eventually(lambda: "is no inbox" in stack.log("health-aggregator"))
    assert await user.overall()
    assert await user.stored("report.loader.a") is None
