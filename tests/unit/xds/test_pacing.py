"""Whose changes wait during a flood, and which may not overtake them."""

import pytest

from holdshort.contracts.keys import Key
from holdshort.xds.core.rollout.pacing import Pacing

LARGE = [{"path": {"value": f"/{number}"}} for number in range(64)], "up"
SMALL = [{"path": {"value": "/"}}], None
FLOODED = [f"h{number}.flood.test" for number in range(12)]


class Flood:
    def __init__(self, site):
        self.site, self.pacing = site, Pacing(site.planner)

    def add(self, *arguments, **options):
        key, record = self.site.record(*arguments, **options)
        self.pacing.add(key, record, key, record)

    def push(self, now=0, **options):
        """Returns the names of what was taken."""
        taken = self.pacing.take(now, **options)
        routes = {key: record for key, record in taken.items() if key.kind == "httproute"}
        for key, record in routes.items():
            self.site.changes.route(key, record)
        self.pacing.charge(routes, now, were_proxies_busy=False)
        return {key.name for key in taken}

    def until_it_waits(self):
        for _ in range(20):
            self.add("large", LARGE, hostnames=FLOODED)
            if not self.push():
                return True
        return False


@pytest.fixture
def flood(site):
    """The namespace `shop` has used its share, and an edit of its route `large` waits."""
    flood = Flood(site)
    flood.add("small", SMALL, namespace="good", hostnames=["good.test"])
    assert flood.until_it_waits()
    return flood


def test_another_namespace_goes_ahead_however_often_it_changes(flood):
    for _ in range(1000):
        flood.add("small", SMALL, namespace="good", hostnames=["good.test"])
        assert flood.push() == {"small"}
    assert flood.push(now=flood.pacing.seconds_to_wait(0) + 0.001) == {"large"}


def test_a_namespace_that_is_alone_never_waits(site):
    assert not Flood(site).until_it_waits()


def test_no_wait_is_longer_than_ten_seconds(flood):
    for number in range(40):
        flood.add(f"r{number}", LARGE, hostnames=FLOODED)
    assert len(flood.push(everything=True)) == 41
    flood.add("large", LARGE, hostnames=FLOODED)
    assert flood.pacing.seconds_to_wait(0) == pytest.approx(10)


@pytest.mark.parametrize("hostnames", [["h1.flood.test"], ["*.flood.test"], []])
def test_a_route_never_overtakes_one_that_may_share_its_requests(flood, hostnames):
    flood.add("large", LARGE, hostnames=["moved.test"])
    flood.add("public", SMALL, namespace="good", hostnames=hostnames)
    assert flood.push() == {"large", "public"}


@pytest.mark.parametrize(
    ("key", "record", "taken"),
    [
        (Key("gateway", "default", "gateway"), "any", {"large", "gateway"}),
        (Key("namespace", "_", "shop"), "any", {"large", "shop"}),
        (Key("service", "good", "web"), "any", {"web"}),
        (Key("service", "shop", "web"), "any", set()),
        (Key("endpointslice", "shop", "web"), None, set()),
    ],
)
def test_nothing_that_a_waiting_route_may_use_overtakes_it(flood, key, record, taken):
    assert flood.pacing.add(key, record, key, record)
    assert flood.push() == taken


def test_new_endpoints_do_not_wait(flood):
    key = Key("endpointslice", "shop", "web")
    assert not flood.pacing.add(key, "any", key, "any")
