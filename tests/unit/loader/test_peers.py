from holdshort.contracts.health import HEARTBEAT_SECONDS
from holdshort.contracts.keys import Instance
from holdshort.loader.core.peers import Peers

OTHER = Instance("loader", "other")


def test_a_peer_falls_silent_once_and_can_come_back():
    peers = Peers()
    assert peers.renew(OTHER)
    assert not peers.renew(OTHER)
    fallen = [peers.on_own_heartbeat(beat * HEARTBEAT_SECONDS) for beat in range(6)]
    assert fallen == [[], [], [], [], [OTHER], []]
    assert peers.renew(OTHER)


def test_no_outage_burst_of_reports_or_jump_of_the_clock_silences_a_peer():
    peers = Peers()
    peers.renew(OTHER)
    burst = [3600 + step / 100 for step in range(100)]
    assert not any(map(peers.on_own_heartbeat, [0, *burst, 5, 7]))
