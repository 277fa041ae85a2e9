import itertools

from holdshort.runtime import ports


def test_a_port_that_was_given_out_is_not_given_again_before_its_server_starts(monkeypatch):
    given = ports.free_port()
    ports.probe("127.0.0.1", given)
    monkeypatch.setattr(ports, "_candidates", itertools.chain([given], ports._candidates))
    assert ports.free_port() != given
