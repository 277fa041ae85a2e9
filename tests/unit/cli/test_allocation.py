import pytest

from holdshort.cli.up.allocation import MAX_ENVOYS, withhold
from holdshort.contracts.keys import Key


def withheld(granted, **wanted):
    """The Gateways are oldest first, after the default one on port 80. `up` itself has 4222."""

    def by_key(ports):
        return {Key("gateway", "shop", name): its for name, its in ports.items()}

    found = withhold(by_key({"default": [80]} | wanted), by_key(granted), [4222])
    return {key.name: why for key, why in found.items()}


@pytest.mark.parametrize(
    ("granted", "wanted", "expected"),
    [
        ({}, {"old": [1, 2], "new": [3, 2]}, {"new": "shop/old"}),
        ({}, {"old": [4222, 1], "new": [1]}, {"old": "`holdshort up` itself"}),
        ({"old": [1], "new": [2]}, {"old": [1, 2], "new": [2]}, {"old": "shop/new"}),
        ({"new": [2]}, {"old": [1, 2], "new": [2]}, {"old": "shop/new"}),
        ({"old": [1], "new": [2]}, {"old": [2], "new": [1]}, {}),
        ({"old": [1]}, {"default": [1], "old": [1], "new": [80]}, {"old": "shop/default"}),
    ],
)
def test_a_port_has_one_gateway(granted, wanted, expected):
    found = withheld(granted, **wanted)
    assert found.keys() == expected.keys()
    for name, holder in expected.items():
        assert found[name].reason == "PortUnavailable"
        assert found[name].message.endswith(f"{holder}; choose another")


def test_past_the_limit_a_gateway_that_runs_keeps_its_envoy():
    running = {f"g{port}": [port] for port in range(1, MAX_ENVOYS)}
    found = withheld(running, oldest=[1000], **running)
    assert {name: why.reason for name, why in found.items()} == {"oldest": "NoResources"}
