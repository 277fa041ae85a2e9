import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.records import Origin
from holdshort.sources.differences import Differences, Stored, wanted

KEY = Key("service", "shop", "web")


@pytest.mark.parametrize("owner", [None, Origin("consul")])
def test_a_source_yields_to_anothers_rejection_until_that_ends(owner):
    def take():
        differences.dirty.add(KEY)
        return differences.take(lambda _: True)

    differences = Differences("docker")
    differences.wanted[KEY] = wanted({"kind": "Service"})
    differences.accepted[KEY], differences.rejected[KEY] = Stored(1, owner), Stored(2, owner)
    assert take()  # which the bus did not store
    assert (events := take())
    differences.sent(events, 3)
    assert (differences.judged(3), take()) == ([], [])

    del differences.rejected[KEY]
    assert take() == events
