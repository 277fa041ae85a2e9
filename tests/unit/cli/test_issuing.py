"""What the Secrets of an installation on Kubernetes come to hold."""

from dataclasses import replace

import pytest

from holdshort.cli.credentials.installation import Installation
from holdshort.cli.credentials.issuing import Issuing
from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.keys import Key
from holdshort.runtime.errors import StartupError

ISSUING = Issuing(Installation("holdshort"), Key.parse("gateway.default.gateway"), (), days=30)
SHOP = Identity(Role.PUBLISHER, "shop")


@pytest.fixture
def held():
    return ISSUING.secrets({})


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def test_the_authority_comes_first_and_only_it_has_its_key(held):
    assert next(iter(held)) == "authority"
    assert [name for name, files in held.items() if "ca.key" in files] == ["authority"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"days": 89}, set()),
        ({"users": [SHOP]}, {"publisher-shop", "bus-nats"}),
        ({"gateway": Key.parse("gateway.shop.edge")}, {"default-gateway"}),
        ({"installation": Installation("holdshort", authz_hosts=("a.test",))}, {"service-loader"}),
    ],
)
def test_only_what_a_change_touches_is_made_anew(held, change, expected):
    after = replace(ISSUING, **change).secrets(held)
    assert changed(held, after) == expected


def test_renewal_keeps_the_authority_the_store_key_and_the_token(held):
    after = replace(ISSUING, days=91).secrets(held)
    assert changed(held, after) == held.keys() - {"authority"}
    assert {file for name in held for file in changed(held[name], after[name])} == {
        "tls.crt",
        "tls.key",
    }


def test_a_user_that_is_no_longer_listed_loses_its_secret_and_its_account(held):
    with_shop = replace(ISSUING, users=[SHOP]).secrets(held)
    assert b"publisher/shop" in with_shop["bus-nats"]["accounts.conf"]
    assert ISSUING.secrets(with_shop) == held


def test_a_secret_that_is_lost_damaged_or_anothers_is_replaced(held):
    store_key = held.pop("bus-nats")["store-key.conf"]
    held["service-xds"]["tls.key"] = b"nonsense"
    held["service-loader"] = ISSUING.secrets({})["service-loader"]  # of another authority
    held["service-intake"] = held["service-binder"]
    after = ISSUING.secrets(held)
    assert changed(held, after) == {"bus-nats", "service-xds", "service-loader", "service-intake"}
    assert after["bus-nats"]["store-key.conf"] == store_key


def test_a_lost_authority_is_never_replaced(held):
    root = held.pop("authority")
    with pytest.raises(StartupError, match="is gone"):
        ISSUING.secrets(held)
    with pytest.raises(StartupError, match="is damaged"):
        ISSUING.secrets(held | {"authority": root | {"ca.crt": b""}})
