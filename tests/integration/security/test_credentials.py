"""`holdshort credentials`, and what is said of credentials that cannot be used."""

import contextlib
import shutil
import stat

import pytest

from holdshort.cli.credentials.permissions import Accounts
from holdshort.client import Client, DeniedError
from holdshort.contracts import tables
from holdshort.contracts.components import Component, SourceComponent
from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.streams import Table
from holdshort.runtime.connection import connect
from holdshort.runtime.errors import StartupError
from tests.support.commands import holdshort
from tests.support.hardened import OPERATOR, make_keyring
from tests.support.ports import free_port
from tests.support.stack import Stack


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


async def test_files_are_private_and_never_overwritten(tmp_path):
    folder = tmp_path / "new/credentials"
    add = "credentials", "add", "dataplane", "front/cart.v2", "--dir", folder
    assert "credentials init" in (await holdshort(*add)).err
    assert (await holdshort("credentials", "init", "--dir", folder)).status == 0
    assert (await holdshort(*add)).status == 0

    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert modes[folder] == modes[folder / "authority"] == 0o700
    assert modes[folder / "authority/ca.key"] == 0o600
    assert modes[folder / "dataplane-front.cart.v2/tls.key"] == 0o640
    assert [path for path, mode in modes.items() if mode & 0o027] == []

    before = contents(folder)
    for again in (add, ("credentials", "init", "--dir", folder)):
        outcome = await holdshort(*again)
        assert (outcome.status, "nothing was changed" in outcome.err) == (1, True)
    assert contents(folder) == before

    assert (await holdshort("credentials", "renew", "--dir", folder)).status == 0
    changed = {name for name, content in contents(folder).items() if before.get(name) != content}
    assert changed == {name for name in before if name.endswith("tls.crt")}


async def test_renew_gives_an_older_folder_the_sources(tmp_path):
    before = contents(folder := make_keyring(tmp_path / "keyring"))
    for source in SourceComponent:
        shutil.rmtree(folder / f"service-{source}")
    outcome = await holdshort("credentials", "renew", "--dir", folder)
    assert (outcome.status, outcome.out.count("made ")) == (0, 2)
    after = contents(folder)
    assert after.keys() == before.keys()
    assert after["bus-nats/accounts.conf"] == before["bus-nats/accounts.conf"]


@pytest.mark.parametrize("users", ["publisher", "service/loader", "plugin/No_Secret"])
async def test_a_bad_list_of_users_is_refused(users):
    outcome = await holdshort("credentials", "keep", "--users", f"watcher/pager,{users}")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        "add publisher *",
        "add publisher _",
        "add watcher ../out",
        "add plugin loader",
        "add plugin a.>",
        "add gateway edge",
        "add service loader",
        "init --nats-host a/b",
    ],
)
async def test_a_name_that_would_widen_rights_is_refused(tmp_path, arguments):
    before = contents(folder := make_keyring(tmp_path / "keyring"))
    outcome = await holdshort("credentials", *arguments.split(), "--dir", folder)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert contents(tmp_path / "keyring") == before


def test_some_service_may_write_each_table():
    accounts = Accounts("p").of([Identity(Role.SERVICE, name) for name in Component])
    users = accounts["holdshort"]["users"]
    allowed = [s for user in users for s in user["permissions"]["publish"]["allow"]]
    known = [table for table in vars(tables).values() if isinstance(table, Table)]
    assert known
    for table in known:
        own = f"p.{table.prefix}"
        assert any(s.startswith(own) or own.startswith(s.removesuffix(">")) for s in allowed), own


def test_unusable_credentials_are_named(tmp_path):
    folder = make_keyring(tmp_path / "keyring") / OPERATOR
    (folder / "tls.key").write_bytes((folder.parent / "service-xds/tls.key").read_bytes())
    with pytest.raises(StartupError, match=r"cannot use ca\.crt, tls\.crt and tls\.key"):
        Client(credentials=folder)
    (folder / "tls.crt").write_bytes((folder / "ca.crt").read_bytes())
    with pytest.raises(StartupError, match="is not a certificate from"):
        Client(credentials=folder)
    with pytest.raises(StartupError, match=r"cannot read .*tls\.crt"):
        Client(credentials=tmp_path)


async def test_a_short_token_stops_the_aggregator(stack):
    (file := stack.folder / "token").write_text("\n")
    assert await stack.launch("health-aggregator", token_file=file).wait() == 1
    assert "at least 16 characters" in stack.log("health-aggregator")


async def test_credentials_never_fall_back_to_plain_text(stack):
    folder = make_keyring(stack.folder / "keyring") / OPERATOR
    with pytest.raises(DeniedError, match="has no TLS"):
        await Client(stack.nats_url, credentials=folder).verdict()


async def test_several_urls_share_the_connections_and_a_dead_one_costs_none(
    stack, tmp_path_factory
):
    with contextlib.closing(Stack(tmp_path_factory.mktemp("second"))) as second:
        await second.start_nats()
        urls = f"nats://127.0.0.1:{free_port()},{stack.nats_url},{second.nats_url}"
        ports = set()
        for _ in range(40):
            async with connect(urls, "holdshort", "test") as connection:
                ports.add(connection._client.connected_url.port)
    assert ports == {stack.nats_port, second.nats_port}
